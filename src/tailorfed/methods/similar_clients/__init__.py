"""Methods in which a client learns mostly from those that are like it, by weights or in groups."""
