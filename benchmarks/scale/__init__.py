"""One aggregator with a large fleet."""
