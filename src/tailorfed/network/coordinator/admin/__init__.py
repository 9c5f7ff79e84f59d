"""What an initiator does: create a team, start, pause or stop it, and watch it from a terminal."""
