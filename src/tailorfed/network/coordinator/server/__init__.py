"""The coordinator's HTTPS server, and the threads that run its teams."""
