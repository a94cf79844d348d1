"""How an answer is scored against a task."""
