"""Tasks that hold state: a user's scenarios, loaded and drawn."""
