"""Imports methods, models and tasks that the user names, and remembers which ones are trusted."""
