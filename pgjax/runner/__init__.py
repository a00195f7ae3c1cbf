"""The host's side of training: scheduling, compilation, checkpointing and logging."""
