"""Patterns, patches and the driver that applies them."""
