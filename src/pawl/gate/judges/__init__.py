"""Who judges a release, and whether that judge can be trusted."""
