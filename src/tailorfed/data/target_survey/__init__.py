"""Surveys the target: its task, classes and scale, and the columns beside it."""
