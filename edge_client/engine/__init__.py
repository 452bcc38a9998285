"""The runtimes that run a bundle's graphs."""

from .loading import load_graph, open_graph

__all__ = ["load_graph", "open_graph"]
