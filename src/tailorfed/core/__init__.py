"""The contracts and values that every other package shares."""
