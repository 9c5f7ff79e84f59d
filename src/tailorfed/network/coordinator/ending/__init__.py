"""The end of a team: the members get their models, and the team gets its report."""
