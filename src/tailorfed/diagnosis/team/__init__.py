"""How the members of a real team differ. The coordinator gets only totals, and each member judges its own rows."""
