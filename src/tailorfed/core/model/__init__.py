"""A module as a pure function of its frozen, shared and personal weights."""
