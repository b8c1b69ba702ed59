"""A finished classifier's tables and pictures."""
