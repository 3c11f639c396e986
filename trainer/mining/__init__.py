"""Finding, rating and aligning parallel text with a model."""
