"""Layers from seismic travel times."""
