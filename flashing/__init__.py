"""Device kits, and the cards, images, hosts and folders that they are put on. Nothing here imports torch."""
