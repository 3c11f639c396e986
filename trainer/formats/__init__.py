"""Readers that turn users' files into records."""
