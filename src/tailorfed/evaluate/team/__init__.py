"""A team's final scores: what each member sends, and the results that the coordinator builds from the total."""
