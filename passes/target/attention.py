"""softmax(scale * Q K^T + mask) V as onnxruntime's MultiHeadAttention."""

from fuser import (
    KEEP,
    MICROSOFT,
    Dims,
    Node,
    Op,
    Patch,
    Refusal,
    Value,
    argument,
    dims,
    operand,
    operands,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    scalar,
    size_of,
    sole_user,
)

_SWAP_HEADS = [0, 2, 1, 3]  # between [batch, length, heads, width] and [batch, heads, length, width]


@rule(Op("Transpose", Op("MatMul", Op("Softmax", "scores", name="softmax"), "value"), name="merge"))
def fuse_attention(patch: Patch, scores: Value, value: Value, softmax: Node, merge: Node) -> Value:
    require(patch.supports("MultiHeadAttention", value.dtype, MICROSOFT))
    require(argument(merge, "perm") == _SWAP_HEADS and argument(softmax, "axis") in (-1, 3))
    unmasked, mask = _take_mask(patch, scores)
    product, scale = _take_scale(patch, unmasked)
    matmul = require(producer(product, "MatMul"))
    patch.take(matmul)
    (query, query_scale), (key, key_scale) = (_take_scale(patch, each) for each in operands(matmul))
    scale *= query_scale * key_scale
    require(scale != 0)  # the operator reads 0 as its default

    _, heads, _, width = _four_dims(query)
    if isinstance(heads, str) or isinstance(width, str):
        raise Refusal("the number or width of heads is dynamic")
    same = _four_dims(key)[1:3] == _four_dims(value)[1::2] == (heads, width)
    require(same and _four_dims(scores)[1] == heads, "its heads may broadcast")
    q, k, v = (
        patch.op("Reshape", _take_transposed(patch, each, perm), [0, 0, heads * width])
        for each, perm in ((query, _SWAP_HEADS), (key, [0, 3, 1, 2]), (value, _SWAP_HEADS))
    )
    masks = [] if mask is None else [mask]
    batch = _common_size(patch, [(q, 0), (k, 0), (v, 0), *((each, -4) for each in masks)])
    rows, columns = (
        _common_size(patch, [(x, 1), *((each, axis) for each in masks)]) for x, axis in ((q, -2), (k, -1))
    )
    q, k, v = (
        _expanded(patch, x, batch, length, [1]) for x, length in ((q, rows), (k, columns), (v, columns))
    )
    # The operator broadcasts its bias over the batch and the heads only.
    bias = mask and _expanded(patch, mask, [1, 1], rows, columns)
    fused = patch.op(
        "MultiHeadAttention", q, k, v, None, None, bias, domain=MICROSOFT, num_heads=heads, scale=scale
    )
    result = patch.op("Reshape", fused, [0, 0, heads, width])
    patch.choose("fuse", default=KEEP)
    return result


def _four_dims(value: Value) -> Dims:
    require(rank(value) == 4)
    return require(dims(value))


def _take_mask(patch: Patch, scores: Value) -> tuple[Value, Value | None]:
    if (add := producer(scores, "Add")) is None:
        return scores, None
    patch.take(add)
    first, second = operands(add)
    is_product = producer(first, "MatMul") or producer(_unscaled(first)[0], "MatMul")
    return (first, second) if is_product else (second, first)


def _unscaled(value: Value) -> tuple[Value, float]:
    if node := producer(value, "Mul", "Div"):
        first, second = operands(node)
        if (number := scalar(second)) and rank(first) == 4:
            return first, number if node.op_type == "Mul" else 1 / number
        if (number := scalar(first)) and rank(second) == 4 and node.op_type == "Mul":
            return second, number
    return value, 1.0


def _take_scale(patch: Patch, value: Value) -> tuple[Value, float]:
    source, scale = _unscaled(value)
    if source is not value:
        require(rank(value) == 4)
        patch.take(require(value.producer()))
    return source, scale


def _take_transposed(patch: Patch, value: Value, perm: list[int]) -> Value:
    """Transpose(value, perm), merged with the Transposes that compute the value."""
    while (node := producer(value, "Transpose")) and sole_user(value) and (inner := argument(node, "perm")):
        patch.take(node)
        value, perm = operand(node), [inner[axis] for axis in perm]
    return value if perm == sorted(perm) else patch.op("Transpose", value, perm=perm)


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
    targets=("cpu",),
)
