"""What every stage runs on: errors, atomic files, settings, the stage and its record."""
