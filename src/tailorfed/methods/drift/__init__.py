"""Methods for data that changes over time."""
