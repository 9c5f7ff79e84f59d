"""An edge server: a client of the coordinator that runs the engine for the members behind it."""
