"""MAPO's arithmetic: the layout of B, the random A, B's coding, and replay of the log."""
