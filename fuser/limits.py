"""The sizes past which input is refused. Each is well above what real models need; see docs/limits.md."""

NESTING = 24
"""Graphs within graphs. Protobuf itself parses little more."""
CALL_DEPTH = 64
"""Local functions that call each other."""
EXPANDED_NODES = 10**7
"""The nodes of a model, counting a local function once for each call."""
RANK = 64
"""The axes of a tensor, as in numpy."""
TENSOR_ELEMENTS = 2**36
"""The declared size of a weight, an input or an output."""
SAMPLE_BYTES = 2**32
"""One array of a sample, given or generated."""
