"""This package writes a model for `transformers` or `sentence-transformers`."""
