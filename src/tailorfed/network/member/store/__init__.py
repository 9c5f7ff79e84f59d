"""What a member keeps on disk while it works."""
