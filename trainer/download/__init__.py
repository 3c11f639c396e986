"""Fetching public corpora and benchmarks."""
