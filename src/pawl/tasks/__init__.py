"""Tasks: reading them from files, splitting them into sets, and checking answers."""
