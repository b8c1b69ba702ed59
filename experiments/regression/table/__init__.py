"""A fit to a user's table."""
