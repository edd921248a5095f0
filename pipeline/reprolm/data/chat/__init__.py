"""Chat and preference records, rendered with the chat template and packed into rows."""
