"""The encoder and its heads. Knows nothing of files of text, DeepSpeed or the trainer."""
