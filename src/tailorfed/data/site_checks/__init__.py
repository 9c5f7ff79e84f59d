"""Compares each site's data with its team's or with a dictionary, in a simulation as at a member."""
