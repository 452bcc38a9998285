"""The frozen layers below all that is trained: running them, and keeping their results."""
