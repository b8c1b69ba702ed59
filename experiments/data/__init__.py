"""Readers of the tables, images and arrays that users have."""
