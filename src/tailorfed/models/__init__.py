"""Building, checking and changing networks."""
