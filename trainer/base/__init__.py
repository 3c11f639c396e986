"""The plumbing that every layer uses: outputs, locks, workers, the console and language tags."""
