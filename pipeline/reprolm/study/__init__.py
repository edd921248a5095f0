"""Comparing models and runs."""
