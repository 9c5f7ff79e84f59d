"""PerFit, which leaves some of a weak device's layers to its edge."""
