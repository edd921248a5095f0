"""The provenance and the model card that an export carries."""
