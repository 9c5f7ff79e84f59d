"""Checks a parsed table for leaks, placeholders and surprising values."""
