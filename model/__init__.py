"""The encoder and its heads, which know nothing of text files, DeepSpeed or the trainer."""
