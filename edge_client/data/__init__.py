"""A device's data, from its files to batches."""

from .table import Table, model_input

__all__ = ["Table", "model_input"]
