"""An agent's files."""
