"""Holds the features of arrays and images, and shifts features to simulate clients that differ."""
