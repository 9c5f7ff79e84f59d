"""Runs and resumes a comparison of methods in a simulation."""
