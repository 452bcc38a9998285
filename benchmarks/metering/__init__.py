"""What the meters cost a device."""
