"""Training, sweeping and scoring agents."""
