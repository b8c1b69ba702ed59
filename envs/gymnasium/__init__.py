"""Gymnasium's environments, behind dm_env's interface."""
