"""Shards out: the index, the step plan, masking, packing and the loader."""
