"""What a plan may add to any client: scales of its own, masks for rare inputs, and simulated bad members."""
