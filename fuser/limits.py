"""The sizes that docs/limits.md states."""

# Past these, input is refused. Each is well above what real models need.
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

RUN_SECONDS = 600.0
"""Loading a model, or one run of it."""

# Past these, weights go through files.
ONE_FILE_BYTES = 2**31 - 2**24
"""Protobuf's limit, less a margin. A larger model keeps its weights in a second file."""
IN_MEMORY_BYTES = 2**24
"""A larger model reaches the runtime through files, which it maps. Bytes it would copy several times."""
WEB_IN_MEMORY_BYTES = 2**29
"""The same for onnxruntime-web, which maps nothing, and reads no subgraph's initializer from a file."""
RESIDENT_BYTES = 2**27
"""How much of the weights that passes make stays in memory. The rest goes to a temporary file."""
