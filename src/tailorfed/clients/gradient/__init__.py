"""The client that trains by gradient steps: `client` loads and stores states, and `trainer` runs the method."""
