"""Lossy passes."""

from . import half, int8

PASSES = [*half.PASSES, *int8.PASSES]
