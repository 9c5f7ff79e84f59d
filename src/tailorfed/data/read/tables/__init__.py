"""From a raw table to typed columns with their roles. `reader` reads training rows, and `predict` later ones."""
