"""Raw text in: finding and reading it, the tokenizer, hard negatives, writing shards."""
