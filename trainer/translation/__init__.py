"""Pseudo-translations, by a translation model of `transformers`."""
