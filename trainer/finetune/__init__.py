"""Fine-tuning for cross-lingual transfer: labelled files in, a classifier and its table out."""
