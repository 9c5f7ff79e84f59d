"""A diagnosis in sentences and as a page."""
