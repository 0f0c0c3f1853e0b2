"""Steps around the patterns of the fuse, layout and target stages."""

import math

import numpy as np
from onnx import TensorProto

from tests.properties.movement_steps import FAR, broadcastable, clip, length, measure, some_axis, transpose
from tests.properties.sketch import need

WIDTHS = (1, 3, 4, 4, 8, 8, 10, 16, 16, 32)


def weights(g, *shape, fan_in):
    numbers = g.normal(*shape) / math.sqrt(fan_in)
    if g.chance(0.15):  # dead channels
        np.moveaxis(numbers, g.randrange(min(2, len(shape))), 0)[g.randrange(2) :: 2] = g.pick(0, 1e-40)
    return numbers


def window(g, count, kernel):
    settings = {
        "strides": [g.pick(1, 1, 2) for _ in range(count)] if g.chance(0.3) else None,
        "dilations": [g.pick(1, 2) for _ in range(count)] if g.chance(0.15) else None,
    }
    if g.chance(0.15):
        return {**settings, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = g.pick(None, [k // 2 for k in kernel] * 2, [g.randrange(k) for k in kernel * 2])
    return {**settings, "pads": pads}


def conv(g, x, outputs=None, plain=False, op_type="Conv"):
    need(3 <= x.rank <= 5)
    inputs, count = x.size(1), x.rank - 2
    group = 1 if outputs or g.chance(0.6) else g.pick(inputs, inputs, math.gcd(inputs, 2))
    outputs = outputs or (inputs * g.pick(1, 1, 2) if group > 1 else g.choice(WIDTHS))
    kernel = (
        [1] * count if plain else g.pick([1] * count, [3] * count, [g.randint(1, 3) for _ in range(count)])
    )
    channels = (outputs, inputs // group) if op_type == "Conv" else (inputs, outputs // group)
    return g.op(
        op_type,
        x,
        weights(g, *channels, *kernel, fan_in=inputs // group * math.prod(kernel)),
        *[g.normal(outputs)] * g.chance(0.7),
        group=group,
        kernel_shape=g.pick(kernel, None),
        **({} if plain else window(g, count, kernel)),
    )


def conv_transpose(g, x):
    return conv(g, x, op_type="ConvTranspose")


def dense(g, x, outputs=None):
    inputs, outputs = x.size(-1), outputs or g.choice(WIDTHS)
    matrix = weights(g, inputs, outputs, fan_in=inputs)
    if x.rank == 2 and g.chance():
        bias = g.normal(*g.pick([outputs], [outputs], [1, outputs], [], [x.shape[0] or 1, 1]))
        flips = {"transA": int(g.chance(0.15)), "transB": int(g.chance())}
        scales = {"alpha": g.pick(None, None, 0.5), "beta": g.pick(None, None, 2.0, 0.0)}
        x, matrix = g.op("Transpose", x) if flips["transA"] else x, matrix.T if flips["transB"] else matrix
        return g.op("Gemm", x, matrix, *[bias] * g.chance(0.8), **flips, **scales)
    y = g.op("MatMul", x, matrix if g.chance(0.9) else g.pick(matrix[None], matrix[:, 0]))
    return g.either_order("Add", y, g.normal(outputs)) if g.chance(0.7) else y


def affine(g, x):
    for _ in range(g.randint(1, 3)):
        by_channel = [x.shape[1] or 1, *[1] * (x.rank - 2)] if x.rank > 1 else []
        shape = g.pick([], [1], by_channel, [1, *by_channel], [x.shape[-1] or 1] if x.rank else [])
        numbers = g.normal(*(broadcastable(g, x) if g.chance(0.2) else shape))
        op_type = g.pick("Add", "Sub", "Mul", "Mul", "Div")
        numbers = np.asarray(np.abs(numbers) + 0.3 if op_type == "Div" or g.chance(0.3) else numbers)
        if op_type == "Mul" and g.chance(0.1):
            numbers.flat[0] = 0
        x = g.op("Div", x, numbers) if op_type == "Div" else g.either_order(op_type, x, numbers)
    return x


def batch_norm(g, x):
    scale, shift, mean, spread = g.normal(4, x.size(1))
    return g.op("BatchNormalization", x, scale, shift, mean, spread**2 + 0.1, epsilon=g.pick(None, 0.1))


def near(g, number):
    """The constant of a formula, and now and then a lookalike."""
    return np.full(g.pick([], [], [1]), number * g.pick(*[1.0] * 12, 1.05, -1.0))


def product(g, *factors):
    first, *rest = factors
    for factor in g.sample(rest, len(rest)):
        first = g.either_order("Mul", first, factor)
    return first


def divided(g, x, divisor):
    return g.op("Div", x, near(g, divisor)) if g.chance() else product(g, x, near(g, 1 / divisor))


def activation(g, x):
    def plus(y, number):
        return g.either_order("Add", y, near(g, number))

    def relu6(y):
        if g.chance(0.7):
            return g.op("Clip", y, min=0.0, max=g.pick(6.0, 6.0, 6.0, 5.0))
        return g.either_order("Min", g.pick(g.op("Relu", y), g.either_order("Max", y, 0.0)), near(g, 6))

    def tanh_gelu():
        cube = g.op("Pow", x, near(g, 3)) if g.chance() else product(g, x, x, x)
        inner = product(g, g.either_order("Add", x, product(g, cube, near(g, 0.044715))), near(g, 0.7978846))
        return product(g, plus(g.op("Tanh", inner), 1), x, near(g, 0.5))

    options = [
        lambda: g.op(g.pick("Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Mish", "Elu"), x),
        lambda: g.op("Relu", x),
        lambda: g.op("Gelu", x, approximate=g.pick(None, "tanh")),
        lambda: g.op("LeakyRelu", x, alpha=g.pick(None, 0.2, -0.5, 2.0)),
        lambda: g.op("HardSigmoid", x, alpha=g.pick(None, 1 / 6, -0.3), beta=g.pick(None, 0.3)),
        lambda: product(g, x, g.op("HardSigmoid", x, alpha=g.pick(None, 1 / 6, 1 / 6))),
        lambda: product(g, x, g.op("Sigmoid", g.pick(x, x, product(g, x, near(g, 1.702))))),
        lambda: divided(g, product(g, x, relu6(plus(x, 3))), 6),
        lambda: product(g, x, divided(g, relu6(plus(x, 3)), 6)),
        lambda: divided(g, relu6(plus(x, 3)), 6),
        lambda: g.op("Clip", affine(g, x), min=0.0, max=1.0),
        lambda: product(g, plus(g.op("Erf", divided(g, x, math.sqrt(2))), 1), x, near(g, 0.5)),
        lambda: product(g, x, g.op("Tanh", g.op("Softplus", x))),
        lambda: relu6(x),
        lambda: clip(g, x),
        tanh_gelu,
    ]
    return g.choice(options)()


def prelu(g, x):
    shape = g.pick([x.size(1), *[1] * (x.rank - 2)], [1], broadcastable(g, x))
    slope = g.pick(g.normal(*shape), np.full(shape, 0.25), np.minimum(g.normal(*shape), 1))
    if g.chance(0.6):
        return g.op("PRelu", x, slope)
    options = [
        lambda: g.op("Sub", g.op("Relu", x), product(g, g.op("Relu", g.op("Neg", x)), slope)),
        lambda: g.either_order("Add", g.op("Relu", x), product(g, g.op("Min", x, 0.0), slope)),
        lambda: g.op("Add", g.op("Relu", x), product(g, g.op("Sub", x, g.op("Abs", x)), slope, 0.5)),
        lambda: g.op("Where", g.op(g.pick("Greater", "Less"), x, 0.0), x, product(g, x, slope)),
        lambda: g.either_order("Max", x, product(g, x, slope)),
    ]
    return g.choice(options)()


def pool(g, x):
    need(3 <= x.rank <= 5)
    op_type, kernel = g.pick("MaxPool", "AveragePool"), [g.randint(1, 3) for _ in range(x.rank - 2)]
    settings = {**window(g, x.rank - 2, kernel), "ceil_mode": g.pick(None, None, 1)}
    if op_type == "AveragePool":
        settings["count_include_pad"] = g.pick(0, 1)
    y = g.op(op_type, x, kernel_shape=kernel, **settings)
    need(all(array.size for array in y.arrays))
    return y


def spatial_mean(g, x, keepdims=None):
    if g.chance():
        return g.op("GlobalAveragePool", x)
    axes = g.pick(range(2, x.rank), range(2 - x.rank, 0), [x.rank - 1])
    return g.op("ReduceMean", x, axes=list(axes), keepdims=g.pick(0, 1) if keepdims is None else keepdims)


def resize(g, x):
    need(x.rank == 4 and g.opset >= 11)
    factors = g.pick([2, 2], [2, 2], [3, 2], [4, 4], [1.5, 2], [0.5, 0.7], [1, 1])
    modes = "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"
    settings = {
        "mode": g.pick("nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": g.choice(modes),
        "nearest_mode": g.pick("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    unused = g.constant([], np.float32) if g.opset < 13 else None
    if g.chance(0.6):
        return g.op("Resize", x, unused, g.constant([1, 1, *factors], np.float32), **settings)
    sizes = g.op("Mul", g.op("Shape", x), [1, 1, *map(math.ceil, factors)])
    return g.op("Resize", x, unused, unused, sizes, **settings)


def pad(g, x):
    need(x.rank > 2)
    sides = [[0, g.pick(0, 0, 0, 1), *(g.pick(0, 1, 1, 2, -1) for _ in range(x.rank - 2))] for _ in range(2)]
    fill = {"constant_value" if g.opset >= 11 else "value": g.pick(None, None, 0.0, 1.0)}
    mode = g.pick("constant", "constant", "constant", "edge") if min(map(min, sides)) >= 0 else "constant"
    return g.pick(conv, conv, pool)(g, g.op("Pad", x, pads=sides[0] + sides[1], mode=mode, **fill))


def conv_block(g, x):
    for step, probability in (affine, 0.3), (conv, 1), (batch_norm, 0.3), (affine, 0.3), (activation, 0.7):
        x = g.attempt(step, x) if g.chance(probability) else x
    return x


def dense_block(g, x):
    for step, probability in (affine, 0.3), (dense, 1), (batch_norm, 0.1), (affine, 0.3), (activation, 0.7):
        x = g.attempt(step, x) if g.chance(probability) else x
    return x


def between_convs(g, x):
    middle = g.pick(prelu, prelu, affine, activation, resize, pool, squeeze_excite, split, spatial_mean)
    x = conv(g, x)
    return conv(g, middle(g, activation(g, x) if g.chance() else x), plain=g.chance())


def residual(g, x):
    y = g.either_order(g.pick("Add", "Add", "Sum", "Sub"), conv(g, x, x.size(1), plain=g.chance()), x)
    return activation(g, y) if g.chance() else y


def squeeze_excite(g, x):
    hidden = g.op("Relu", conv(g, spatial_mean(g, x, keepdims=1), plain=True))
    gate = g.op(g.pick("HardSigmoid", "Sigmoid"), conv(g, hidden, x.size(1), plain=True))
    y = product(g, x, gate)
    return g.either_order("Add", x, y) if g.chance(0.3) else y


def branches(g, x):
    plain = g.chance(0.7)
    parts = [conv(g, x, plain=plain) for _ in range(g.randint(2, 3))]
    parts = [activation(g, part) if g.chance(0.4) else part for part in parts] + [x] * g.chance(0.3)
    y = g.op("Concat", *parts, axis=g.pick(1, 1, 1 - x.rank))
    return conv(g, y) if g.chance(0.7) else y


def split(g, x, axis=1):
    size = x.size(axis)
    need(size > 1)
    first = g.pick(size // 2, size // 2, g.randint(1, size - 1))
    if g.chance():
        parts = g.op("Split", x, outputs=2, axis=axis, split=[first, size - first])
    else:
        parts = [g.op("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in ((0, first), (first, FAR))]
    if 2 * first == size:
        return product(g, parts[0], activation(g, parts[1]))
    g.outputs.append(parts[0])
    return parts[1]


def channels_last(g, x):
    need(x.rank > 2)
    y = g.op("Transpose", x, perm=[0, *range(2, x.rank), 1])
    y = g.pick(affine, activation, prelu, layer_norm, dense_block, softmax)(g, y)
    need(y.rank == x.rank)
    return g.op("Transpose", y, perm=[0, x.rank - 1, *range(1, x.rank - 1)])


def softmax(g, x):
    axis = some_axis(g, x)
    if g.chance(0.7):
        return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.pick(axis, axis, None))
    powers = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, axes=[axis])))
    return g.op("Div", powers, g.op("ReduceSum", powers, axes=[g.pick(axis, axis, -1)]))


def layer_norm(g, x):
    axis = g.pick(-1, -1, -1, some_axis(g, x))
    scale, shift, epsilon = g.normal(x.size(-1)), g.normal(x.size(-1)), g.pick(1e-2, 0.1)
    if g.opset >= 17 and g.chance(0.4):
        scale, shift = g.normal(2, *map(x.size, range(axis % x.rank, x.rank)))
        return g.op("LayerNormalization", x, scale, *[shift] * g.chance(0.8), axis=axis, epsilon=epsilon)
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[axis])) if g.chance(0.8) else x
    squares = g.op("Pow", centred, 2.0) if g.chance() else g.op("Mul", centred, centred)
    spread = g.op("Sqrt", g.either_order("Add", g.op("ReduceMean", squares, axes=[axis]), epsilon))
    y = g.op("Div", centred, spread) if g.chance(0.7) else product(g, centred, g.op("Reciprocal", spread))
    return g.either_order("Add", product(g, y, scale), shift) if g.chance(0.8) else y


def normed_dense(g, x):
    x = g.either_order("Add", x, dense(g, x, x.size(-1))) if g.chance() else x
    return dense_block(g, layer_norm(g, x))


def gated(g, x):
    width = g.choice(WIDTHS)
    if g.chance():
        return split(g, dense(g, x, 2 * width), axis=-1)
    return product(g, activation(g, dense(g, x, width)), dense(g, x, width))


def attention(g, x):
    need(x.rank == 3)
    heads, depth = g.pick(1, 2, 4), g.pick(2, 4)

    def project(order):
        target = g.op("Concat", length(g, x, 0), length(g, x, 1), [heads, depth], axis=0)
        return g.op("Transpose", g.op("Reshape", dense(g, x, heads * depth), target), perm=order)

    scores = divided(g, g.op("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1])), math.sqrt(depth))
    if g.chance(0.7):
        batch, tokens = g.inputs[next(iter(g.inputs))][:2]
        shape = g.pick([batch, 1, 1, tokens], [tokens, tokens], [1, heads, tokens, tokens], [1, 1, tokens, 1])
        scores = g.either_order("Add", scores, g.feed(shape, lambda *s: g.normal(*s).astype(x.dtype)))
    mixed = g.op("MatMul", g.op("Softmax", scores, axis=g.pick(-1, 3, 3, 2)), project([0, 2, 1, 3]))
    return g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, heads * depth])


def one_hot(g, x):
    depth = g.pick(3, 8)
    ids = g.feed(
        g.inputs[next(iter(g.inputs))][:2], lambda *shape: (g.normal(*shape) * depth).astype(np.int64)
    )
    if g.chance():
        rows = g.op("OneHot", ids, depth, g.constant(g.pick([0, 1], [0, 1], [0.5, 2]), x.dtype))
    else:
        equal = g.either_order("Equal", g.op("Unsqueeze", ids, axes=[2]), np.arange(depth) + g.pick(0, 0, 1))
        rows = g.op("Cast", equal, to=TensorProto.FLOAT if x.dtype == np.float32 else TensorProto.DOUBLE)
    g.outputs.append(dense_block(g, rows))
    return x


IMAGE_STEPS = [
    *[conv_block, between_convs] * 3,
    *(conv, conv_transpose, affine, batch_norm, activation, prelu, pool, spatial_mean, resize, pad, residual),
    *(squeeze_excite, branches, split, channels_last, softmax, transpose, measure),
]
SEQUENCE_STEPS = [
    *[dense_block] * 3,
    *(dense, affine, activation, prelu, softmax, layer_norm, normed_dense, gated, attention, one_hot),
    *(transpose, channels_last),
]
