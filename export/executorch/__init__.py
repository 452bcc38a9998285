"""Writes traced graphs for ExecuTorch."""
