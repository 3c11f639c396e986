"""Measurements and drills. Run each from the checkout as `python -m benchmarks.NAME`."""
