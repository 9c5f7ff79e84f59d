"""The server's side of a diagnosis, which sees only the clients' sums."""
