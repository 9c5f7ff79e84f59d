"""Intervals and chances of gain, computed from sums over people."""
