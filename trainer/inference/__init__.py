"""Running a trained model on text, for vectors and labels."""
