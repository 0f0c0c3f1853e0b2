"""Passes that lower the precision, and those that prepare for them or tidy up after them."""

from . import half, int8_resize, integer

PASSES = [*half.PASSES, *integer.PASSES, int8_resize.PASS]
