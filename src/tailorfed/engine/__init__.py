"""The one loop that runs rounds, for simulations, teams, edges, streams and new clients. Start with `engine.py`."""
