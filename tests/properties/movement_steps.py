"""Steps around the patterns of the simplify stage. Each takes a sketch and a tensor, and returns a tensor."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.properties.sketch import Tensor, need

FAR = 2**63 - 1


def some_axis(g, x, extra=0):
    need(x.rank + extra > 0)
    axis = g.randrange(x.rank + extra)
    return axis - (x.rank + extra) * (g.opset >= 11 and g.chance(0.3))


def some_axes(g, x):
    need(x.rank > 0)
    axes = g.sample(range(x.rank), g.randint(1, x.rank))
    return [axis - x.rank * (g.opset >= 11 and g.chance(0.3)) for axis in axes]


def broadcastable(g, x):
    """A shape that broadcasts against x, and now and then makes it grow."""
    shape = [g.pick(1, size or 1) for size in x.shape][g.randint(0, x.rank) :]
    return [g.pick(1, 2), *[1] * (x.rank - len(shape)), *shape] if g.chance(0.1) else shape


def transpose(g, x):
    return g.op("Transpose", x, perm=g.sample(range(x.rank), x.rank) if g.chance(0.85) else None)


def unsqueeze(g, x):
    return g.op("Unsqueeze", x, axes=[some_axis(g, x, 1)])


def squeeze(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    need(ones)
    return g.op("Squeeze", x, axes=g.sample(ones, g.randint(1, len(ones))) if g.chance(0.8) else None)


def flatten(g, x):
    return g.op("Flatten", x, axis=g.randint(-x.rank * (g.opset >= 11), x.rank))


def reshape(g, x):
    kept = g.randint(0, x.rank)
    target = [g.pick(0, size or 0) for size in x.shape[:kept]]
    rest = [size for size in x.shape[kept:] if size and g.chance()] + [-1] + [1] * g.chance()
    return g.op("Reshape", x, target + g.sample(rest, len(rest)))


def length(g, x, axis):
    """The size of an axis as a vector of one, in the spelling of some exporter."""
    axis %= x.rank
    spelling = g.randrange(4)
    if spelling == 0:
        return g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), axis), axes=[0])
    if spelling == 1:
        narrow = g.op("Cast", g.op("Shape", x), to=TensorProto.INT32)
        return g.op("Cast", g.op("Slice", narrow, starts=[axis], ends=[axis + 1]), to=TensorProto.INT64)
    if spelling == 2 and g.opset >= 15:
        return g.op("Shape", x, start=axis - x.rank * g.chance(), end=axis + 1)
    return g.op("Gather", g.op("Shape", x), [axis - x.rank * g.chance()])


def formula(g, x):
    """Some arithmetic on the sizes of x and of an earlier tensor."""
    size = length(g, x, some_axis(g, x))
    for _ in range(g.randint(0, 2)):
        op_type = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Where")
        source = g.pick(x, next(iter(g.inputs)))
        other = length(g, source, some_axis(g, source)) if g.chance(0.4) else [g.randint(-2, 4)]
        if op_type in ("Div", "Mod"):
            size = g.op(op_type, size, [g.pick(1, 2, 3, -2)])
        elif op_type == "Where":
            test = g.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
            size = g.op("Where", g.op(test, size, other), [g.randint(0, 3)], size)
        else:
            size = g.op("Neg", size) if op_type == "Neg" else g.either_order(op_type, size, other)
    g.outputs += [size] * g.chance(0.3)
    return size


def computed_reshape(g, x):
    need(x.rank)
    sizes = [length(g, x, axis) for axis in range(x.rank)]
    if g.chance(0.3):
        g.shuffle(sizes)
    if len(sizes) > 1 and g.chance():
        at = g.randrange(len(sizes) - 1)
        sizes[at : at + 2] = [g.op("Mul", *sizes[at : at + 2])]
    if g.chance(0.4):
        sizes[g.randrange(len(sizes))] = g.pick([-1], [0], formula(g, x))
    if g.chance(0.3):
        sizes.insert(g.randint(0, len(sizes)), [1])
    literal = 1 if g.opset >= 14 and g.chance(0.3) else None
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0), allowzero=literal)


def cut(g, x):
    axes = some_axes(g, x)[:2]
    bounds = [0, 0, 1, 2, -1, -2, 3, 100, -100, FAR, -FAR, 2**31 - 1]
    starts = [g.choice(bounds[:6] if g.chance(0.8) else bounds) for _ in axes]
    ends = [g.choice(bounds[2:]) for _ in axes]
    steps = [g.pick(1, 1, 2, -1, -2) for _ in axes] if g.opset >= 10 and g.chance() else None
    if g.opset >= 10 and len(axes) == 1 and g.chance():
        starts, ends = g.pick((formula(g, x), ends), (starts, formula(g, x)))
    # Here onnxruntime contradicts the specification, and fails once it can infer the shape.
    need(min(steps or [1]) > 0 or not isinstance(ends, list) or max(ends) < 2**31 - 1)
    result = g.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)
    need(result.arrays[0].size or g.chance(0.2))
    return result


def cast(g, x):
    kinds = "FLOAT", "FLOAT", "DOUBLE", "FLOAT16", "INT32", "INT64", "INT8", "INT16", "BOOL"
    to = getattr(TensorProto, g.choice(kinds))
    # onnxruntime skips the rounding between operators that it computes in fp32.
    need(to != TensorProto.FLOAT16 or x.dtype.kind != "f")
    return g.op("Cast", x, to=to)


def clip(g, x):
    bounds = [None, -math.inf, -1.0, 0.0, 0.5, 1.0, 6.0]
    need(x.dtype.kind == "f")
    if g.chance(0.3):
        return g.op("Relu", x)
    return g.op("Clip", x, min=g.choice(bounds), max=g.choice([*bounds[2:], None, math.inf]))


def nearly_nothing(g, x):
    op_type = g.pick("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
    need(x.dtype.kind == "f")
    neutral = {"Add": 0, "Sub": 0, "Max": -math.inf, "Min": math.inf}.get(op_type, 1)
    return g.either_order(op_type, x, np.full(broadcastable(g, x), float(g.pick(neutral, neutral, 1))))


def nothing(g, x):
    options = [
        lambda: g.op(g.pick("Identity", "Dropout", "Sum", "Mean", "Max"), x),
        lambda: g.op("Concat", x, axis=some_axis(g, x)),
        lambda: g.op("Tile", x, [g.pick(1, 1, 2) for _ in range(x.rank)]),
        lambda: g.op("Neg", g.op("Neg", x)),
        lambda: g.op("Where", np.full(broadcastable(g, x), g.chance()), x, g.op("Neg", x)),
        lambda: g.op("CastLike", x, g.choice(g.tensors or [x])),
    ]
    return g.choice(options)()


def expand(g, x):
    need(x.rank)
    small = g.op("Slice", x, starts=[0], ends=[1], axes=[some_axis(g, x)])
    small = g.pick(small, g.constant(g.normal(*broadcastable(g, x)), x.dtype), g.constant(2, x.dtype))
    target = g.op("Shape", x) if g.chance(0.7) else broadcastable(g, x)
    if g.chance(0.3):
        fill = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(x.dtype), [1], [g.pick(0, 1)])
        large = g.op("ConstantOfShape", target, value=fill)
    else:
        large = g.op("Expand", small, target)
    large = g.op(g.pick("Neg", "Exp"), large) if g.chance(0.3) else large
    return g.either_order(g.pick("Add", "Mul", "Max"), large, g.pick(x, x, small))


def pad(g, x):
    amounts = [g.pick(0, 0, 0, 1, 2, -1) for _ in range(2 * x.rank)]
    if g.opset >= 11 and x.rank and g.chance(0.3):
        amounts = g.op("Concat", amounts[1:], g.op("Min", formula(g, x), [3]), axis=0)
    need(all(array.size for array in x.arrays))
    return g.op("Pad", x, pads=amounts)


def concat(g, x):
    axis = some_axis(g, x)
    part = g.op("Slice", x, starts=[0], ends=[g.pick(0, 1, 2)], axes=[axis])
    return g.op("Concat", *g.sample([x, part, x], g.randint(2, 3)), axis=axis)


def count_up(g, x):
    limit = g.op("Squeeze", formula(g, x), axes=[0])
    g.outputs.append(g.op("Shape", g.op("Range", g.pick(0, 1), limit, g.pick(1, 1, 2))))
    return x


def measure(g, x):
    g.outputs.append(g.pick(g.op("Shape", x), g.op("Size", x), g.op("ReduceProd", g.op("Shape", x))))
    return x


def constant_expression(g, x):
    need(x.dtype.kind in "fi")
    numbers = g.constant(g.normal(*[g.randint(1, 3) for _ in range(g.randint(0, 3))]) * 4, x.dtype)
    for _ in range(g.randint(1, 3)):
        numbers = g.attempt(g.pick(transpose, reshape, cut, flatten, concat, clip, arithmetic), numbers)
    g.outputs.append(numbers)
    return x


def arithmetic(g, x):
    need(x.dtype.kind in "fi")
    return g.op(g.pick("Add", "Sub", "Mul", "Div", "Mod"), x, g.constant(g.pick(2, -2, 4), x.dtype))


def twins(g, x):
    step, state = g.pick(transpose, clip, cut, arithmetic, flatten), g.getstate()
    g.outputs.append(g.op("Identity", step(g, x)))
    g.setstate(state)
    return step(g, x)


def nested(step):
    """The step inside a branch of an If, or the body of a Loop that runs once."""

    def inside_subgraph(g, x):
        need(g.opset >= 11)
        marks = len(g.nodes), len(g.outputs), len(g.tensors)
        inner = g.op("Identity", step(g, x))
        nodes = g.nodes[marks[0] :]
        del g.nodes[marks[0] :], g.outputs[marks[1] :], g.tensors[marks[2] :]
        result, truth = Tensor(g.fresh_name(), inner.arrays), g.chance()
        if g.chance(0.7):
            other = Tensor(g.fresh_name(), inner.arrays)
            to = helper.np_dtype_to_tensor_dtype(inner.dtype)
            zeros = g.constant(np.zeros([2] * inner.rank))
            idle = [helper.make_node("Cast", [zeros.name], [other.name], to=to)]
            bodies = [
                helper.make_graph(idle, "idle", [], [other.declared()]),
                helper.make_graph(nodes, "taken", [], [inner.declared()]),
            ]
            condition = g.constant(truth) if g.chance() else g.feed([], lambda: truth)
            settings = {"then_branch": bodies[truth], "else_branch": bodies[not truth]}
            g.nodes.append(helper.make_node("If", [condition.name], [result.name], **settings))
        else:
            turn, going, again, carried = (
                Tensor(g.fresh_name(), [np.zeros((), kind)]) for kind in (np.int64, bool, bool, inner.dtype)
            )
            nodes.append(helper.make_node("Identity", [going.name], [again.name]))
            inputs = [turn.declared([]), going.declared([]), carried.declared()]
            body = helper.make_graph(nodes, "body", inputs, [again.declared([]), inner.declared()])
            start = [g.constant(1), g.constant(True), g.constant(np.zeros([2] * inner.rank), inner.dtype)]
            g.nodes.append(helper.make_node("Loop", [each.name for each in start], [result.name], body=body))
        g.tensors.append(result)
        return result

    inside_subgraph.__name__ = f"nested({step.__name__})"
    return inside_subgraph


def twice(*steps):
    def chain(g, x):
        return g.choice(steps)(g, g.choice(steps)(g, x))

    chain.__name__ = f"twice({steps[0].__name__})"
    return chain


STEPS = [
    *(transpose, unsqueeze, squeeze, flatten, reshape, computed_reshape, computed_reshape, cut, cut, cast),
    *(nearly_nothing, nothing, expand, pad, concat, count_up, measure, constant_expression, twins),
    *(twice(transpose), twice(cut), twice(cast), twice(clip)),
    *[twice(reshape, unsqueeze, squeeze, flatten, computed_reshape)] * 2,
]
