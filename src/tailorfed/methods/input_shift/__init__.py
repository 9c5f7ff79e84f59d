"""Methods that bring the clients' inputs or features into line."""
