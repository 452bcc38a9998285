"""Accuracy and fairness of each method on public data."""
