"""8-bit integers."""

from fuser import Pass
from fuser.rewriting.driver import Rewriter

from . import nearest, quantize

RESIZE = Pass(
    "int8-resize",
    "precision",
    "Run nearest Resize and Upsample on 8-bit data wherever a neighbour is quantized.",
    Rewriter(nearest.RULES),
    precisions=("int8",),
)
PASSES = [quantize.PASS, RESIZE]
