"""The aggregator's side of the protocol. Nothing here has a socket or a clock."""
