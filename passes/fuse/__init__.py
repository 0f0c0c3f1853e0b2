"""Passes that do the same with less arithmetic, on any target."""

from . import activations, fold_affine

PASSES = [activations.PASS, fold_affine.PASS]
