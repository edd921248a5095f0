"""The training loop with its engines, optimizers, checkpoints and run folders."""
