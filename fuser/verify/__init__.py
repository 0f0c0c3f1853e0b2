"""The check that two models give the same answers."""
