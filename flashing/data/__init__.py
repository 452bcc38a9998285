"""Which of the user's data goes into a device's kit."""
