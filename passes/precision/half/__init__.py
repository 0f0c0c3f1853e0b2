"""Half precision."""

from fuser import Pass

PASSES: list[Pass] = []
