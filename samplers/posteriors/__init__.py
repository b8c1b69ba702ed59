"""The samplers that return a `Posterior`, with its diagnostics and its file."""
