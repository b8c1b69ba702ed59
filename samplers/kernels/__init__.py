"""Kernels that move a population `[K, P]` in place, on either back end."""
