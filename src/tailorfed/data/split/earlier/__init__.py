"""Keeps a member's split from one training to the next, while its file grows and is corrected."""
