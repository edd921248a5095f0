"""What a model was made from: its record, its report, and tracing its data."""
