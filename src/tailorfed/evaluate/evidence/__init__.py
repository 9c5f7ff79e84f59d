"""The evidence for a paper on a prediction model. All of it follows from sums, so that a team has it too."""
