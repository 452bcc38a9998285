"""Adds MAPO's projection to a traced graph."""
