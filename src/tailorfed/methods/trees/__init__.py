"""Gradient-boosted trees, grown from the clients' summed histograms. `method` is the place to start."""
