"""One optimization from end to end."""
