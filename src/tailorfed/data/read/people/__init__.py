"""Finds the people and the time of a table's rows, which decide how they are split."""
