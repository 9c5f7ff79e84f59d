"""Targets of several columns: an event, an exposure or a weight beside the target, and several outcomes."""
