"""Records, protocols, digests and errors. Nothing here does I/O."""
