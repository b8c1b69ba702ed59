"""From examples to a network's inputs."""
