"""Moved to `values`."""

from tailorfed.data.tables.values import as_categories, as_numbers

__all__ = ["as_categories", "as_numbers"]
