"""What a coordinator's home stores: teams, members and progress. Importing it does not load PyTorch."""
