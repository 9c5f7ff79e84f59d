"""Gives a raw table's columns their roles, corrects them, and reads the rows that come after training."""
