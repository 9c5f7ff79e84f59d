"""Runs and resumes a stream in a simulation."""
