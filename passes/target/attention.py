"""softmax(scale * Q K^T + mask) V as onnxruntime's MultiHeadAttention."""

from functools import partial, reduce

from fuser import KEEP, MICROSOFT, Op, Patch, Value, dims, rank, require, rule, rule_pass, size_of

from ..common.attention import SWAP_HEADS, Attention


@rule(Op("Transpose", "heads", perm=list(SWAP_HEADS)))
def fuse_attention(patch: Patch, heads: Value) -> Value:
    require(patch.supports("MultiHeadAttention", heads.dtype, MICROSOFT))
    found = Attention.ending_at(heads)
    patch.take(*found.nodes)
    require(found.scale != 0)  # the operator reads 0 as its default
    parts = found.query, found.key, found.value
    count, width = found.query.static(1), found.query.static(3)
    same = all(each.dims[1::2] == (count, width) for each in parts)
    require(same and size_of(heads, 1) == count, "its heads may broadcast")

    q, k, v = (patch.op("Reshape", each.build(patch, SWAP_HEADS), [0, 0, count * width]) for each in parts)
    masks = [reduce(partial(patch.op, "Add"), found.biases)] if found.biases else []
    batch = _common_size(patch, [(q, 0), (k, 0), (v, 0), *((each, -4) for each in masks)])
    rows, columns = (
        _common_size(patch, [(x, 1), *((each, axis) for each in masks)]) for x, axis in ((q, -2), (v, -1))
    )
    q, k, v = (
        _expanded(patch, x, batch, length, [1]) for x, length in ((q, rows), (k, columns), (v, columns))
    )
    # The operator broadcasts its bias over the batch and the heads only.
    bias = _expanded(patch, masks[0], [1, 1], rows, columns) if masks else None
    fused = patch.op(
        "MultiHeadAttention", q, k, v, None, None, bias, domain=MICROSOFT, num_heads=count, scale=found.scale
    )
    result = patch.op("Reshape", found.guard(patch, fused), [0, 0, count, width])
    patch.choose("fuse", default=KEEP)
    return result


def _common_size(patch: Patch, axes: list[tuple[Value, int]]) -> Value:
    """The length that these axes broadcast to, as a vector of one element."""
    varying = {
        require(dims(x))[axis]: (x, axis)
        for x, axis in axes
        if -require(rank(x)) <= axis and size_of(x, axis) != 1
    }
    first, *others = (
        patch.op("Gather", patch.op("Shape", x), [axis]) for x, axis in varying.values() or axes[:1]
    )
    for other in others:
        first = patch.op("Where", patch.op("Equal", first, 1), other, first)
    return first


def _expanded(patch: Patch, x: Value, *sizes: Value | list[int]) -> Value:
    expanded = patch.op("Expand", x, patch.op("Concat", *sizes, axis=0))
    return x if dims(expanded) == dims(x) else expanded


PASS = rule_pass(
    "attention",
    "target",
    "Write scaled dot-product attention as MultiHeadAttention, where that is faster.",
    [fuse_attention],
    targets=("cpu", "cuda"),
)
