"""All that runs on a device. Nothing here imports PyTorch."""
