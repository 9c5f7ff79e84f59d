"""Parses the cells of a raw table as numbers, dates and categories."""
