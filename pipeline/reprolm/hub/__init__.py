"""Pinning and fetching published models."""
