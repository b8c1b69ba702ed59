"""The ensemble MLP, and its passes on each back end."""
