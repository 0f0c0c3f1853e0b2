"""Splits and Concats of channels move into the weights of the Convs beside them."""

from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, groupby, pairwise

from fuser import KEEP, Node, Op, Patch, Value, argument, is_op, operands, require, rule, rule_pass

from ..common.activations import Activation
from ..common.layers import Layer
from ..common.nchwc import blocks, channels_of
from ..common.upsampling import Upsampling


@rule(Op("Split|Slice", "y"))
def split_into_convs(patch: Patch, y: Value) -> dict[Value, Value]:
    """split(f(conv(x, W))) = f(conv(x, W1)), f(conv(x, W2))"""
    count = require(channels_of(y))
    activation = Activation.ending_at(y)
    layer = require(Layer.ending_at(activation.x if activation else y))
    cutters = [user for user in y.consumers() if is_op(user, "Split", "Slice") and user.graph is y.graph]
    ranges = {value: span for cutter in cutters for value, span in _channel_ranges(cutter, count).items()}
    spans = sorted(set(ranges.values()))
    require(layer.op_type == "Conv" and layer.groups == 1 and patch.root in cutters)
    require(all(a[1] <= b[0] for a, b in pairwise(spans)), "the slices overlap")
    require(all(stop > start and (stop - start) % min(blocks(patch)) == 0 for start, stop in spans))
    is_used_whole = len(cutters) < len(y.consumers()) or y.is_graph_output()
    require(not is_used_whole or sum(stop - start for start, stop in spans) == count)
    patch.take(*layer.nodes, *(activation.nodes if activation else ()), *cutters)
    patch.choose()
    parts = {span: layer.rows(*span).build(patch) for span in spans}
    if activation:
        parts = {span: activation.build(patch, part) for span, part in parts.items()}
    whole = {y: patch.op("Concat", *parts.values(), axis=1)} if is_used_whole and len(parts) > 1 else {}
    return {value: parts[span] for value, span in ranges.items()} | whole


def _channel_ranges(cutter: Node, count: int) -> dict[Value, tuple[int, int]]:
    if cutter.op_type == "Split":
        require(argument(cutter, "axis") in (1, -3))
        ends = list(accumulate((require(channels_of(value)) for value in cutter.outputs), initial=0))
        return dict(zip(cutter.outputs, pairwise(ends), strict=True))
    require(argument(cutter, "axes") in ([1], [-3]) and argument(cutter, "steps", [1]) == [1])
    start, stop, _ = slice(*argument(cutter, "starts"), *argument(cutter, "ends")).indices(count)
    return {cutter.outputs[0]: (start, stop)}


@rule(Op("Conv", Op("Concat", name="concat", axis=(1, -3))))
def concat_into_convs(patch: Patch, concat: Node) -> Value:
    """conv(concat(a, b), W) = conv(a, W1) + conv(b, W2)"""
    layer = require(Layer.of(patch.root))
    require(layer.groups == 1 and len(concat.inputs) > 1)
    sizes = {part: require(channels_of(part)) for part in operands(concat)}
    require(0 not in sizes.values())
    # An upsampled part is worth a Conv of its own, which other passes move to the smaller size.
    by_kind = [
        list(run) for _, run in groupby(operands(concat), lambda part: Upsampling.of(part) and part.name)
    ]
    options = {"each part": [[part] for part in operands(concat)]}
    default = (
        "each part"
        if any(size % min(blocks(patch)) for size in sizes.values()) and min(sizes.values()) > 7
        else KEEP
    )
    if len(by_kind) > 1:
        options["upsampled parts"] = by_kind
        default = "upsampled parts" if layer.is_pointwise else default
    terms, start = [], 0
    for run in options[patch.choose(*options, default=default)]:
        stop = start + sum(sizes[part] for part in run)
        x = patch.op("Concat", *run, axis=1) if len(run) > 1 else run[0]
        terms.append(
            replace(layer, weights=layer.weights[:, start:stop], bias=None if start else layer.bias).build(
                patch, x
            )
        )
        start = stop
    return reduce(partial(patch.op, "Add"), terms)


PASS = rule_pass(
    "split-convs",
    "layout",
    "Replace a Split after a Conv, or a Concat before one, by several Convs.",
    [split_into_convs, concat_into_convs],
)
