"""Kernels that leave their target exactly invariant, and their tuning."""
