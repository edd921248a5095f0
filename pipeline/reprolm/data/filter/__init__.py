"""Cleaning the corpus: quality rules, protected text, deduplication and the validation split."""
