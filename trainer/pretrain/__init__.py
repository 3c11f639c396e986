"""Pre-training, as a task on the runtime."""
