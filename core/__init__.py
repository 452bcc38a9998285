"""What devices and the aggregator must agree on, bit for bit."""

VERSION = "0.1.0"
