"""Checks of a machine, and the planner. Stage scripts call them; the library never does."""
