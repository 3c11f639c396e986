"""Typed settings, and the recipes, presets and DeepSpeed files that they come from."""
