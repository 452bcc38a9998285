"""What a client needs to run unattended on a real device."""
