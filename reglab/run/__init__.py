"""A run's folder, checkpoints and logs, and the processes that share them."""
