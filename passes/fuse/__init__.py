"""Passes that do the same with less arithmetic, on any target."""

from fuser import Pass

PASSES: list[Pass] = []
