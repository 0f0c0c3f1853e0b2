"""The gate of a squeeze-excite block: a broadcast Mul, which cannot stay blocked."""

from fuser import KEEP, Op, Patch, Value, dims, is_op, require, rule, rule_pass, size_of, sole_user

from ..common.nchwc import NEEDS_STATIC_SIZE, blocks, channels_of, follows_conv
from ..common.upsampling import upsample


@rule(Op("Add", "x", Op("Mul", "x", "gate")))
def residual_into_gate(patch: Patch, x: Value, gate: Value) -> Value:
    """x + x * gate = x * (1 + gate)"""
    _require_gate(x, gate)
    return patch.op("Mul", x, patch.op("Add", gate, 1.0))


@rule(Op("Mul", "x", "gate"))
def gate_at_full_size(patch: Patch, x: Value, gate: Value) -> Value:
    """x * gate = x * upsample(gate), since a Mul of equal shapes stays blocked

    Only an upsampling by constant factors is blocked, so the size must be static. At a dynamic size these
    measured slower than the plain Mul: gating with channels last, scaling the next Conv's weights instead,
    and an identity Conv that re-enters the layout.
    """
    _require_gate(x, gate)
    user = sole_user(patch.root.outputs[0])
    require(not (user and is_op(user, "Add") and x in user.inputs))  # see `residual_into_gate`
    factors = require(size_of(x, 2), NEEDS_STATIC_SIZE), require(size_of(x, 3), NEEDS_STATIC_SIZE)
    require(follows_conv(x) and follows_conv(gate) and 0 not in factors)
    is_blocked = require(channels_of(x)) % max(blocks(patch)) == 0
    patch.choose(default=None if is_blocked and patch.context.options.precision == "fp32" else KEEP)
    return patch.op("Mul", x, upsample(patch, gate, factors))


def _require_gate(x: Value, gate: Value) -> None:
    require(require(channels_of(x)) == channels_of(gate))
    require(require(dims(gate))[2:] == (1, 1) != require(dims(x))[2:])


PASS = rule_pass(
    "squeeze-excite",
    "layout",
    "Apply a squeeze-excite gate in one step, and at full size where that measures faster.",
    [residual_into_gate, gate_at_full_size],
)
