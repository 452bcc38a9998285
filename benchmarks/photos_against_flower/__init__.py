"""A pretrained model on real photos, beside Flower with PyTorch."""
