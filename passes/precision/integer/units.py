"""Finds the pieces of a convolutional network that can compute on bytes. Each is quantized whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from fuser import (
    DataType,
    Model,
    Node,
    Refusal,
    Value,
    argument,
    dims,
    is_constant,
    is_op,
    is_private,
    name_of,
    operand,
    operands,
    producer,
    rank,
    require,
    scalar,
    size_of,
    sole_user,
    walk,
)

from ...common.activations import Activation
from ...common.affine import Affine
from ...common.layers import Layer
from ...common.upsampling import picks_pixels, spatial_scales

LONGEST_SUM = 1 << 15  # products of two bytes that an int32 can hold, beside a bias

BYTES, AS_SUM = "int8", "int8-sum"
"""The forms of a unit that compute on bytes. The second is for LeakyRelu."""
PER_CHANNEL, PER_TENSOR = "float-per-channel", "float-per-tensor"
"""The forms of an activation that compute in floats between two tensors of bytes."""


class Kind(Enum):
    """What a unit computes."""

    CONV = auto()
    """A Conv, or a scale and shift for each channel, written as a depthwise Conv."""
    GATED = auto()
    """x * gate(x): HardSwish, SiLU and Gelu."""
    SIGMOID = auto()
    ADD = auto()
    MUL = auto()
    """Of a tensor and a gate, in this order."""
    SCALABLE = auto()
    """An operator with f(a * x) = a * f(x) for a > 0: an average, or LeakyRelu."""
    MOVE = auto()
    """It only picks elements: MaxPool and nearest Resize."""
    CLIP = auto()
    """A Clip, or a Max or Min with a number."""
    CONCAT = auto()


@dataclass(frozen=True, eq=False)
class Unit:
    """A few nodes that become one 8-bit operation, such as a Conv with its Relu."""

    kind: Kind
    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    layer: Layer | None = None
    activation: Activation | None = None
    ceiling: float | None = None
    """If set, the unit ends by clipping to [0, ceiling], which saturation does for free."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """Of a CLIP."""

    @property
    def output(self) -> Value:
        return self.nodes[-1].outputs[0]

    @property
    def name(self) -> str:
        return name_of(self.output)

    @property
    def has_weights(self) -> bool:
        return is_op(self.nodes[0], "Conv")

    @property
    def byte_values(self) -> tuple[Value, ...]:
        """The tensors that it reads and writes in 8 bits."""
        return (*self.inputs, self.output)


def find_units(model: Model) -> list[Unit]:
    """In the order of `walk`."""
    position = {node: index for index, node in enumerate(walk(model.graph))}
    units = [unit for node in position if (unit := _gated_ending_in(node))]
    taken = {node for unit in units for node in unit.nodes}
    for node in position:
        if node not in taken and (unit := _starting_at(node)):
            units.append(unit)
            taken.update(unit.nodes)
    return sorted(units, key=lambda unit: position[unit.nodes[-1]])


def channels(value: Value) -> int:
    """The channel count of an image or a signal. Refuses other tensors, which are never kept in 8 bits."""
    require(value.dtype == DataType.FLOAT and (rank(value) or 0) >= 3 and not is_constant(value))
    return require(size_of(value, 1) or None)


def per_channel(x: Value, scale: float | np.ndarray, shift: float | np.ndarray = 0.0) -> Layer:
    """scale * x + shift as a depthwise Conv."""
    count = require(size_of(x, 1))
    weights = np.broadcast_to(scale, count).reshape(count, *[1] * (require(rank(x)) - 1))
    return Layer("Conv", x, weights, np.broadcast_to(shift, count), groups=count)


def _gated_ending_in(node: Node) -> Unit | None:
    found = Activation.ending_at(node.outputs[0]) if node.outputs else None
    if found is None or found.kind not in ("HardSwish", "SiLU", "Gelu"):
        return None
    inner = [each.outputs[0] for each in found.nodes if each is not node]
    if not all(is_private(value, found.nodes) for value in inner):
        return None
    nodes = (*(each for each in found.nodes if each is not node), node)
    return next(_checked(iter([Unit(Kind.GATED, nodes, (found.x,), activation=found)])), None)


def _starting_at(node: Node) -> Unit | None:
    unit = next(_checked(_readings(node)), None)
    if unit is None or unit.kind not in (Kind.CONV, Kind.ADD, Kind.MUL) or unit.ceiling is not None:
        return unit
    last = sole_user(unit.output)
    ramp = _ramp(last) if last else None
    if last is None or ramp is None or (unit.layer is None and ramp[:2] != (1, 0)):
        return unit
    alpha, beta, ceiling = ramp
    layer = unit.layer
    if layer and (alpha, beta) != (1, 0):
        layer = replace(layer, weights=alpha * layer.weights, bias=alpha * layer.bias_or_zeros + beta)
    return replace(unit, nodes=(*unit.nodes, last), layer=layer, ceiling=ceiling)


def _checked(readings: Iterator[Unit]) -> Iterator[Unit]:
    try:
        for unit in readings:
            counts = {channels(value) for value in unit.byte_values}
            require(len({rank(value) for value in unit.byte_values}) <= 1)
            require(len(counts) <= 1 or unit.kind in (Kind.CONV, Kind.CONCAT))
            if layer := unit.layer:
                require(layer.weights[0].size <= LONGEST_SUM)
                require(np.isfinite(layer.weights).all() and np.isfinite(layer.bias_or_zeros).all())
            yield unit
    except Refusal:
        return


def _readings(node: Node) -> Iterator[Unit]:
    inputs = tuple(operands(node))
    if layer := Layer.starting_at(node, (DataType.FLOAT,)):
        require(layer.op_type == "Conv")
        yield Unit(Kind.CONV, layer.nodes, (layer.x,), layer)
    elif ramp := _ramp(node):
        channels(inputs[0])
        yield Unit(Kind.CONV, (node,), inputs[:1], per_channel(inputs[0], *ramp[:2]), ceiling=ramp[2])
    elif is_op(node, "Clip", "Max", "Min"):
        yield _clip(node)
    elif affine := Affine.of(node):
        count, axes = channels(affine.x), require(rank(affine.x))
        layer = per_channel(affine.x, *affine.per_channel(1 - axes, count, axes))
        yield Unit(Kind.CONV, (node,), (affine.x,), layer)
    elif is_op(node, "Add", "Sum") and len(inputs) == 2:
        yield Unit(Kind.ADD, (node,), inputs)
    elif is_op(node, "Mul"):
        yield Unit(Kind.MUL, (node,), tuple(sorted(inputs, key=_is_gate)))
    elif is_op(node, "Sigmoid"):
        yield Unit(Kind.SIGMOID, (node,), inputs)
    elif is_op(node, "GlobalAveragePool", "LeakyRelu") or _is_plain_average(node):
        yield Unit(Kind.SCALABLE, (node,), inputs[:1])
    elif is_op(node, "MaxPool") and len(node.outputs) == 1:
        yield Unit(Kind.MOVE, (node,), inputs)
    elif picks_pixels(node) and spatial_scales(node):
        yield Unit(Kind.MOVE, (node,), inputs[:1])
    elif is_op(node, "Concat") and argument(node, "axis") in (1, 1 - (rank(operand(node)) or 0)):
        yield Unit(Kind.CONCAT, (node,), inputs)


def _ramp(node: Node) -> tuple[float, float, float] | None:
    """The node as clip(alpha * x + beta, 0, ceiling)."""
    found = Activation.ending_at(node.outputs[0]) if is_op(node, "Relu", "Clip", "HardSigmoid") else None
    if found is None:
        return None
    if found.kind == "HardSigmoid":
        return found.settings["alpha"], found.settings["beta"], 1.0
    low, high = found.settings.get("min", 0), found.settings.get("max")
    ceiling = math.inf if high is None else high
    return (1.0, 0.0, ceiling) if low == 0 < ceiling else None


def _clip(node: Node) -> Unit:
    if node.op_type == "Clip":
        found = require(Activation.ending_at(node.outputs[0]))
        x, low, high = found.x, found.settings["min"], found.settings["max"]
    else:
        require(len(node.inputs) == 2)
        x, bound = sorted(operands(node), key=is_constant)
        require((number := scalar(bound)) is not None)
        low, high = (number, None) if node.op_type == "Max" else (None, number)
    limits = (-math.inf if low is None else low, math.inf if high is None else high)
    require(limits[0] <= 0 <= limits[1])
    return Unit(Kind.CLIP, (node,), (x,), limits=limits)


def _is_gate(value: Value) -> bool:
    return is_one_pixel(value) or producer(value, "Sigmoid", "HardSigmoid") is not None


def is_one_pixel(value: Value) -> bool:
    return set((dims(value) or ())[2:]) == {1}


def _is_plain_average(node: Node) -> bool:
    """onnxruntime's 8-bit kernel knows no dilations, and counts the overhang of `ceil_mode` otherwise."""
    if is_op(node, "ReduceMean"):
        count = require(rank(operand(node)))
        axes = sorted(axis % count for axis in argument(node, "axes", []))
        return bool(argument(node, "keepdims")) and axes == list(range(2, count))
    return is_op(node, "AveragePool") and not ("dilations" in node.attributes or argument(node, "ceil_mode"))
