"""Scores predictions, compares methods, and builds the results of a run or a team."""
