"""Cutting a model in two, so that a device runs the first layers and its edge the rest."""
