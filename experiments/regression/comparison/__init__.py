"""Samplers and ensembles compared, on functions drawn from the prior."""
