"""Clients that are called in this process, with or without a simulated clock."""
