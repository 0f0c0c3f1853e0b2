"""8-bit integers."""

from fuser import Pass

PASSES: list[Pass] = []
