"""Writes traced graphs for ONNX Runtime."""
