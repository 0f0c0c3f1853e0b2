"""The built-in passes, and the helpers that they share."""
