"""Compares the spellings of names and categories, and reads hints from the names of columns."""
