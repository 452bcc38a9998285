"""Federated learning for Raspberry Pis and phones."""
