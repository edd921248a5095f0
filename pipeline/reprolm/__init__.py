"""A DVC pipeline from raw text to a trained, evaluated and exported language model."""
