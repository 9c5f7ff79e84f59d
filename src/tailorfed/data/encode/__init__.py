"""The last step of the data path: the encoders that turn parsed columns and signals into model inputs."""
