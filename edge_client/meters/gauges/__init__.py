"""One energy reader for each kind of hardware."""
