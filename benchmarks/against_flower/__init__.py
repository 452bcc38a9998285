"""Memory, time and traffic, beside Flower with PyTorch."""
