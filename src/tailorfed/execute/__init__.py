"""Executors, which run the steps of a phase for many clients."""
