"""Rounds, weighting, the run store, brokers and reports. Nothing here imports PyTorch."""
