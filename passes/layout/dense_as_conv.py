"""Dense layers as 1x1 Convs: with AVX-512 the NCHWc kernel outruns MatMul, and adds the bias for free."""

from dataclasses import replace

from fuser import KEEP, DataType, Dims, Op, Patch, Value, dims, require, rule, rule_pass

from ..common.chains import Chain
from ..common.layers import Layer

_FEWEST_WEIGHTS = 1 << 13


@rule(Op("MatMul|Gemm"))
def dense_as_conv(patch: Patch) -> dict[Value, Value]:
    """All the rows of the input become the pixels of one image, so that the weights are read once."""
    first = require(Layer.starting_at(patch.root))
    x, op = first.x, patch.op
    require(_could_be_blocked(first) and patch.context.options.precision == "fp32" and patch.opset >= 11)
    require(x.graph is patch.root.graph)
    rows = require(dims(x))[:-1]
    require(0 < len(rows) < 4 and 0 not in rows)
    chain = Chain.starting_at(x, -1, _could_be_blocked, skips=False)
    readers = [layer for layer in chain.layers if layer.x is x]
    require(bool(readers) and min(readers, key=lambda layer: layer.output.name or "").output is first.output)
    patch.take(*chain.nodes)
    patch.choose(default=KEEP)

    view: Value | list[int] = [1, 1, -1, first.inputs]
    if not all(isinstance(size, int) for size in rows):  # Conv takes an empty batch but no empty image
        view = op("Where", _is_empty(patch, x), [-1, 1, 1, first.inputs], view)
    pixels = op("Reshape", x, view)
    images = chain.on_image(patch, op("Transpose", pixels, perm=[0, 3, 1, 2]), _as_conv)
    return {
        result: _shaped_like(patch, op("Transpose", image, perm=[0, 2, 3, 1]), require(dims(result)), x)
        for result, image in images.items()
    }


def _could_be_blocked(layer: Layer) -> bool:
    is_dense = not layer.kernel and layer.x.dtype == DataType.FLOAT
    return is_dense and layer.inputs % 4 == 0 and layer.inputs >= 16 and layer.weights.size >= _FEWEST_WEIGHTS


def _as_conv(layer: Layer) -> Layer:
    return replace(layer, op_type="Conv", weights=layer.weights[..., None, None], geometry={})


def _shaped_like(patch: Patch, pixels: Value, shape: Dims, x: Value) -> Value:
    """The pixels in `shape`, whose sizes but the last are those of x. Any of them may be zero."""
    op, target = patch.op, [size if isinstance(size, int) else -1 for size in shape]
    if target.count(-1) < 2:
        return op("Reshape", pixels, target)
    sizes = op("Concat", op("Slice", op("Shape", x), [0], [-1]), target[-1:], axis=0)
    if patch.opset >= 14:
        return op("Reshape", pixels, sizes, allowzero=1)
    # Here a zero in the target copies the input's size, so an empty input needs one on every axis.
    repeats = op("Where", _is_empty(patch, x), [1, 0, 0, 1], [1, 1, 1, 1])
    return op("Reshape", op("Tile", pixels, repeats), sizes)


def _is_empty(patch: Patch, x: Value) -> Value:
    return patch.op("Equal", patch.op("Size", x), 0)


PASS = rule_pass(
    "dense-as-conv",
    "layout",
    "Run MatMuls and Gemms, with the activations between them, as 1x1 Convs where that measures faster.",
    [dense_as_conv],
    late=True,
)
