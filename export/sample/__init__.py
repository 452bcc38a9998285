"""Learns what rows look like from the user's sample."""
