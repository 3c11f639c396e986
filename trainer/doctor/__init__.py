"""`unicoder doctor --train`: a short proof that an allocation trains correctly."""
