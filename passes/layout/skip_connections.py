"""A residual sum is blocked only if both its terms are, and an unblocked one spoils every sum after it."""

from fuser import Op, Patch, Value, dims, is_constant, producer, require, rule, rule_pass, users

from ..common.layers import Layer
from ..common.nchwc import channels_of, feeds_conv, follows_conv


@rule(Op("Add", "y", "skip"))
def skip_behind_conv(patch: Patch, y: Value, skip: Value) -> dict[Value, Value]:
    """Only Convs and pools enter the layout. The branch reads the new one too, so there is one reorder."""
    channels = require(channels_of(skip))
    require(channels % 8 == 0 and dims(skip) == dims(y) and patch.context.options.precision == "fp32")
    require(producer(y, "Conv") and not follows_conv(skip) and not is_constant(skip))
    convs = [layer for layer in map(Layer.of, users(skip)) if layer and layer.op_type == "Conv"]
    require(bool(convs) and feeds_conv(patch.root.outputs[0]))
    patch.take(*(layer.nodes[0] for layer in convs))
    patch.choose()
    blocked = Layer.identity(skip).build(patch)
    rebuilt = {layer.output: layer.build(patch, blocked) for layer in convs}
    return rebuilt | {patch.root.outputs[0]: patch.op("Add", rebuilt.get(y, y), blocked)}


PASS = rule_pass(
    "skip-connections",
    "layout",
    "Put a skip connection that follows no Conv behind a depthwise one, so that its sum joins a Conv.",
    [skip_behind_conv],
    late=True,
)
