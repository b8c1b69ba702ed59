"""The regression study, and fits to a table."""
