"""A team's member. `joining` is the command, `setup` checks the task, and `service` is the loop."""
