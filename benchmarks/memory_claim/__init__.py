"""The reference models' peak memory in training."""
