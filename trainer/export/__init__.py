"""Writing a model for `transformers` or `sentence-transformers`."""
