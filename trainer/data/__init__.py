"""Reads prepared shards into batches: the index, the step plan, masking, packing and the loader."""
