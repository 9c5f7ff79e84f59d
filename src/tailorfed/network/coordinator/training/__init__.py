"""What the engine needs to train a team: a transport to its members and edges, and a store in its home."""
