"""What a model goes by: the importance of columns, how it differs from the shared one, and ratios."""
