"""The `edgemapo` command: its options, what it prints, and one file for each command."""
