"""Long attention in tiles, so that the scores stay in the CPU's cache from one operator to the next."""

from collections.abc import Sequence

from fuser import KEEP, DataType, Node, Op, Patch, Value, require, rule, rule_pass

from ..common.attention import SWAP_LAST, Attention

_TILE = 2**18  # scores: 1 MB of float32, which an L2 cache holds
_MOST_BLOCKS = 16  # of one head, to keep the graph small


@rule(Op("MatMul", Op("Softmax"), name="mix"))
def tile_attention(patch: Patch, mix: Node) -> Value:
    """attention(Q, K, V) = concat(attention(block of Q[head], K[head], V[head]))"""
    found = Attention.ending_at(mix.outputs[0])
    patch.take(*found.nodes)
    require(mix.outputs[0].dtype == DataType.FLOAT)
    query, key, value = found.query, found.key, found.value
    heads, rows, columns = query.dims[1], query.dims[2], key.dims[2]
    require(not found.biases and key.dims[1] == value.dims[1] == heads)
    require(isinstance(rows, int) and isinstance(columns, int))
    heads, rows, columns = query.static(1), query.static(2), key.static(2)
    require(heads > 1 and heads * rows * columns > _TILE)
    blocks = min(-(-rows * columns // _TILE), _MOST_BLOCKS, rows)
    if patch.choose("heads", *["blocks"] * (blocks > 1), default=KEEP) == "heads":
        blocks = 1

    q = query.build(patch)
    if found.scale != 1:
        q = patch.op("Mul", q, found.scale)
    by_head = (
        _split(patch, x, 1, heads, heads) for x in (q, key.build(patch, SWAP_LAST), value.build(patch))
    )
    results = [
        _concat(patch, [_attend(patch, block, k, v) for block in _split(patch, head, 2, rows, blocks)], 2)
        for head, k, v in zip(*by_head, strict=True)
    ]
    return _concat(patch, results, 1)


def _attend(patch: Patch, q: Value, k: Value, v: Value) -> Value:
    return patch.op("MatMul", patch.op("Softmax", patch.op("MatMul", q, k), axis=3), v)


def _split(patch: Patch, x: Value, axis: int, length: int, parts: int) -> Sequence[Value]:
    sizes = [(length + part) // parts for part in range(parts)]
    return patch.multi_op("Split", x, outputs=parts, axis=axis, split=sizes) if parts > 1 else [x]


def _concat(patch: Patch, parts: Sequence[Value], axis: int) -> Value:
    return patch.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]


PASS = rule_pass(
    "tiled-attention",
    "target",
    "Compute long attention by head or by block of queries, where that is faster.",
    [tile_attention],
    targets=("onnx", "cpu"),
    skipped_with=["layout"],
)
