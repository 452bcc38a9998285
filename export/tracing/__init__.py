"""From a user's module to one graph of its forward and backward passes."""
