"""The clients' side of `auto`."""
