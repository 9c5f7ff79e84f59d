"""A run's options, in typed groups, and the defaults that follow from the data."""
