"""The last step of the data path: from parsed columns to model inputs."""
