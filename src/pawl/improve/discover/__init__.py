"""Choosing what to practise, and making more of it."""
