"""From evidence to clauses. Nothing here runs a model, so a verdict can be computed again."""
