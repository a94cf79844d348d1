"""Searching the harness with the weights fixed."""
