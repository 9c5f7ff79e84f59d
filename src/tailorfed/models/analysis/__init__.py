"""Measurements of a trained model, for the report."""
