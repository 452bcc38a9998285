"""Files that are copied into a kit or onto a card. They run on the device, with its bare Python."""
