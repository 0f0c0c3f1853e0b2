"""Passes that remove what exporters leave behind."""

from . import no_ops

PASSES = [no_ops.PASS]
