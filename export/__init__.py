"""From PyTorch to a bundle."""
