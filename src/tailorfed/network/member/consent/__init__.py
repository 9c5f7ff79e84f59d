"""What a member is shown before it accepts a task."""
