"""Models that have been trained before: a frozen trunk, a new head, and carrying on from a run."""
