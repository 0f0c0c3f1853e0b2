"""Half precision."""

from . import float_to_half

PASSES = [float_to_half.PASS]
