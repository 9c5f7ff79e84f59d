"""What runs on the clients' summaries alone."""
