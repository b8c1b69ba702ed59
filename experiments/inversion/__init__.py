"""Inverse problems: the synthetic benchmark, MNIST odd against even, and the seismic survey."""
