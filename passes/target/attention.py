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

    batch, heads, _, width = _four_dims(query)
    length = _four_dims(key)[3]
    if isinstance(heads, str) or isinstance(width, str):
        raise Refusal("the number or width of heads is dynamic")
    same = (dims(key), dims(value)) == ((batch, heads, width, length), (batch, heads, length, width))
    require(same and dims(scores) == dims(product), "its inputs may broadcast")

    q, k, v = (
        patch.op("Reshape", _take_transposed(patch, each, perm), [0, 0, heads * width])
        for each, perm in ((query, _SWAP_HEADS), (key, [0, 3, 1, 2]), (value, _SWAP_HEADS))
    )
    bias = mask and _full_mask(patch, mask, q, k)
    fused = patch.op(
        "MultiHeadAttention", q, k, v, None, None, bias, domain=MICROSOFT, num_heads=heads, scale=scale
    )
    result = patch.op("Reshape", patch.shaped_as(fused, q), [0, 0, heads, width])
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


def _full_mask(patch: Patch, mask: Value, query: Value, key: Value) -> Value:
    """The operator broadcasts its bias over the batch and the heads only."""
    lengths = [patch.op("Gather", patch.op("Shape", each), [1]) for each in (query, key)]
    if rank(mask) == 4 and _four_dims(mask)[2:] == tuple(require(dims(each))[1] for each in (query, key)):
        return mask
    return patch.op("Expand", mask, patch.op("Concat", [1, 1], *lengths, axis=0))


PASS = rule_pass(
    "attention",
    "target",
    "Write scaled dot-product attention as MultiHeadAttention, where that is faster.",
    [fuse_attention],
    targets=("cpu",),
)
