"""Models for clients that took no part in training."""
