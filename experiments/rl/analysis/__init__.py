"""Scores and reports, from logs."""
