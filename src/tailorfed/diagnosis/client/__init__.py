"""The clients' side of a diagnosis, which runs where the rows are."""
