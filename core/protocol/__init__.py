"""The messages between devices and the aggregator, and how large ones travel."""
