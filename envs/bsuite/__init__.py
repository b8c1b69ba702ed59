"""bsuite's environments, seeded."""
