"""Passes that write a provider's fused operators."""

from fuser import Pass

PASSES: list[Pass] = []
