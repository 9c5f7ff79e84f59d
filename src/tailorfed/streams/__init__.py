"""Learning from streams: noticing drift on each client, and adapting to it."""
