"""The start of a team: its members agree on columns and defaults, through secure sums."""
