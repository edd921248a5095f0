"""Composing and checking the whole of `params.yaml`."""
