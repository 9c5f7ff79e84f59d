"""What runs where the rows are."""
