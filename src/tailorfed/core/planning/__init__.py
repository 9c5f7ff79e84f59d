"""The plan of one method's run, and the combinations that are refused."""
