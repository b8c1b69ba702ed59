"""What every study shares: flags, a folder, checkpoints, signals, TensorBoard and plots."""
