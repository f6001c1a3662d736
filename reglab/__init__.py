"""What a training run needs: configs, data, models, checkpoints and metrics."""
