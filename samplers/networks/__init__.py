"""Networks, likelihoods and data, joined into a target."""
