"""Products with a constant on the left."""

from fuser import Array, Patch, Value, dims, require


def left_product(patch: Patch, matrix: Array, x: Value) -> Value:
    """matrix @ x. The matrix gets x's batch, since onnxruntime 1.30 cannot broadcast it over an empty one."""
    left, batch = patch.constant(matrix, x.dtype), require(dims(x))[:-2]
    if not all(isinstance(size, int) and size for size in batch):
        sizes = patch.op("Slice", patch.op("Shape", x), starts=[0], ends=[len(batch)])
        left = patch.op("Expand", left, patch.op("Concat", sizes, [1, 1], axis=0))
    return patch.op("MatMul", left, x)
