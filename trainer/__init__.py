"""Everything between raw text and a trained model."""
