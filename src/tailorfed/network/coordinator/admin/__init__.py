"""Creating a team, and watching it from a terminal."""
