"""A member's work: its answers to the survey, its rounds, and its final models."""
