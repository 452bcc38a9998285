"""A whole fleet on one machine: the simulator and the demo."""
