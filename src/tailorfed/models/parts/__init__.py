"""Layers that methods add to the user's model."""
