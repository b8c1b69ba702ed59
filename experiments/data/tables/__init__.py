"""Tables: their cells, the schema that says what each column holds, and its encoding as a network's inputs."""
