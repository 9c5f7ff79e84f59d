"""Turns settings and methods into checked plans, before anything trains."""
