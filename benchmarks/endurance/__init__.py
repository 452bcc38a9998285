"""A very long run."""
