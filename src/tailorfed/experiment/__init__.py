"""The Python API's work, from a run's settings to its results."""
