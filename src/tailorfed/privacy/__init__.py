"""Layers on a method's uplink: secure sums, encryption, differential privacy and robust rules."""
