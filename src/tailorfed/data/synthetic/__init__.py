"""Makes up clients and streams: partitions, and the rows of scenarios."""
