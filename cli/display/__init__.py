"""What the terminal shows. Progress goes to stderr, so stdout holds only the result."""
