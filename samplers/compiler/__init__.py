"""Torch functions of small tensors, traced once and replayed without torch's cost for each operation."""
