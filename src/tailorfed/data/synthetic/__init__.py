"""Makes up clients and streams: partitions, feature shift and scenarios."""
