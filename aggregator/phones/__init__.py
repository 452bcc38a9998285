"""The aggregator's side of phones: invitations, and the one HTTPS port that they use."""
