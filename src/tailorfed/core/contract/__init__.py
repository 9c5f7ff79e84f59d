"""What a method is, what it may optionally do, and what it is given."""
