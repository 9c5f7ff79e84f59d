"""Tests that a client runs on its own rows. None of them sends anything."""
