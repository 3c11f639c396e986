"""Opening any saved model, and starting a new one from it."""
