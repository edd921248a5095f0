"""The data stages: download, filter, tokenize and chat. Nothing here imports torch."""
