"""Files and progress, for the samplers and everything above them. Nothing here loads torch."""
