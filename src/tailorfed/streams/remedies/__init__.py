"""Add-ons against forgetting. Each keeps its state on the client."""
