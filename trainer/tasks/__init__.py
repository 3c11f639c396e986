"""The fine-tuning tasks."""
