"""A grid of runs on one fleet, and the tables that compare them."""

from .running import experiment

__all__ = ["experiment"]
