"""The entry point through which the engine finds the built-in passes."""

from . import fuse, layout, precision, simplify, target

PASSES = [*simplify.PASSES, *fuse.PASSES, *layout.PASSES, *precision.PASSES, *target.PASSES]
