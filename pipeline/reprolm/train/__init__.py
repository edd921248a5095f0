"""Training: one loop, and the phases that run on it."""
