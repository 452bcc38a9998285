"""Thin commands, and the demo and simulator, which wire both sides together."""
