"""Quantization to 8-bit and 4-bit integers."""

from . import quantize

PASSES = [quantize.INT8, quantize.INT4]
