"""What to ask of a round's devices, and how to turn their updates into one."""
