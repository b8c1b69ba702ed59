"""The classification networks, described as data."""
