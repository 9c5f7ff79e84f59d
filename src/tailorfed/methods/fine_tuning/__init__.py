"""Methods that train a shared model, of which each client then adapts a copy."""
