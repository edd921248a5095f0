"""Listing, downloading and parsing a source's files into Parquet."""
