"""Self-checks that need no reference, and whether they can be trusted to reward training."""
