"""What every kind of training shares: the loop, the engine, checkpoints, ranks and logs."""
