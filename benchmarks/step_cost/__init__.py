"""What a whitened step costs beside an unwhitened one."""
