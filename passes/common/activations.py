"""Recognises an activation however it is spelled, and writes it in the form that onnxruntime fuses best."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuser import (
    Array,
    DataType,
    Node,
    Patch,
    Refusal,
    Value,
    argument,
    is_op,
    operand,
    producer,
    require,
    sole_user,
    until_edited,
)

from .numerics import keeps_digits
from .polynomials import ARITHMETIC, expand, is_near, is_same, sources

_SETTINGS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus"), ()),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
    "Gelu": ("approximate",),
}
OP_TYPES = "|".join(_SETTINGS)
"""The operators that are an activation by themselves."""
ENDS = OP_TYPES + "|Mul|Div|Add"
"""The operators that an activation can end in."""

_FLOATS = (DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16)
_TANH_SLOPE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
_NEARBY = 4  # nodes between a gate and the activation's result
_LONGEST = 9  # nodes in a row, in the tanh form of Gelu


@dataclass(frozen=True)
class Activation:
    """`gain * kind(x)`, where `kind` is an ONNX operator's name or "SiLU"."""

    kind: str
    x: Value
    settings: dict[str, Any] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()
    """The nodes that spell it, for `Patch.take`. The last one computes the result."""
    gain: float = 1.0

    @staticmethod
    def ending_at(value: Value | None) -> Activation | None:
        """The activation that computes the value, if its gain is 1."""
        found = Activation.scaled_ending_at(value)
        return found if found and found.gain == 1 else None

    @staticmethod
    @until_edited
    def scaled_ending_at(value: Value | None) -> Activation | None:
        node = producer(value, *_SETTINGS, "Mul", "Div", "Add")
        if node is None or value is None or value.dtype not in _FLOATS:
            return None
        try:
            return _single(node) if node.op_type in _SETTINGS else next(_spelled_out(value), None)
        except Refusal:  # a bound that is computed at run time
            return None

    @staticmethod
    @until_edited
    def around(node: Node) -> Activation | None:
        """The largest activation that the node is a part of."""
        found, current = None, node
        for _ in range(_LONGEST):
            if (candidate := Activation.ending_at(current.outputs[0])) and node in candidate.nodes:
                found = candidate
            user = sole_user(current.outputs[0])
            if user is None or not is_op(user, *ARITHMETIC, *_GATES):
                break
            current = user
        return found

    @property
    def output(self) -> Value:
        return self.nodes[-1].outputs[0]

    @property
    def is_rising(self) -> bool:
        """Whether it never falls. The others but HardSigmoid fall to one minimum and then rise."""
        return self.kind not in ("HardSwish", "SiLU", "Gelu", "Mish") and self.settings.get("alpha", 0) >= 0

    def build(self, patch: Patch, x: Value) -> Value:
        """The canonical form, applied to `x`."""
        result = self._build_unscaled(patch, x)
        return result if self.gain == 1 else patch.op("Mul", result, self.gain)

    def evaluate(self, x: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.gain * _FORMULAS[self.kind](x.astype(np.float64), **self.settings)

    def _build_unscaled(self, patch: Patch, x: Value) -> Value:
        op = patch.op
        if self.kind != "SiLU" and patch.supports(self.kind, x.dtype):
            return op(self.kind, x, **{k: v for k, v in self.settings.items() if v is not None})
        match self.kind, self.settings.get("approximate"):
            case "SiLU", _:
                return op("Mul", x, op("Sigmoid", x))
            case "HardSwish", _:
                return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
            case "Mish", _:
                return op("Mul", x, op("Tanh", op("Softplus", x)))
            case "Gelu", "none":
                gate = op("Erf", op("Div", x, math.sqrt(2)))
                return op("Mul", op("Mul", x, op("Add", gate, 1.0)), 0.5)
            case "Gelu", "tanh":
                cubic = op("Add", x, op("Mul", op("Pow", x, 3.0), _TANH_CUBIC))
                gate = op("Tanh", op("Mul", cubic, _TANH_SLOPE))
                return op("Mul", op("Mul", x, 0.5), op("Add", gate, 1.0))
        raise Refusal(f"the opset or the target has no {self.kind}")


_GATES = ("Sigmoid", "HardSigmoid", "Clip", "Erf", "Tanh", "Softplus")


def _single(node: Node) -> Activation:
    settings = {name: argument(node, name) for name in _SETTINGS[node.op_type]}
    require(all(np.size(each) == 1 for each in settings.values()))
    # onnxruntime takes any tensor of one element for a bound of Clip.
    scalars = {
        name: np.ravel(each)[0].item() if isinstance(each, list) else each for name, each in settings.items()
    }
    return Activation(node.op_type, operand(node), scalars, (node,))


def _spelled_out(value: Value) -> Iterator[Activation]:
    """Try each way to read the value as a polynomial in some x and in one gate, a function of x."""
    if not _follows_gate(value, _NEARBY):
        return
    nearby = sources(value, _NEARBY)
    for gate in (node for each in nearby if (node := producer(each, *_GATES))):
        softplus = producer(operand(gate), "Softplus") if gate.op_type == "Tanh" else None
        first = softplus or gate
        upstream = sources(operand(first))
        for x in (each for each in upstream if each in nearby):
            nodes = [first, gate]
            inner, outer = expand(operand(first), [x], nodes), expand(value, [x, gate.outputs[0]], nodes)
            if inner and outer and (found := _gated(gate, x, inner, outer, bool(softplus))):
                yield _finished(found, nodes)
        if gate.op_type == "Clip":
            nodes = [gate]
            outer = expand(value, [gate.outputs[0]], nodes)
            if outer and outer.keys() == {(1,)} and (found := _hard_sigmoid(gate, outer[1,], nodes)):
                yield found


def _follows_gate(value: Value | None, depth: int) -> bool:
    """A quick test, which most arithmetic fails: whether a gate is at most `depth` arithmetic nodes back."""
    if producer(value, *_GATES):
        return True
    node = producer(value, *ARITHMETIC) if depth else None
    return node is not None and any(_follows_gate(each, depth - 1) for each in node.inputs)


def _gated(
    gate: Node, x: Value, inner: dict[Any, float], outer: dict[Any, float], after_softplus: bool
) -> Activation | None:
    gain = outer.get((1, 1), 0.0)
    is_product, is_half_sum = outer.keys() == {(1, 1)}, gain and is_same(outer, {(1, 0): gain, (1, 1): gain})
    match gate.op_type:
        case "Sigmoid" if is_product and inner == {(1,): 1}:
            return Activation("SiLU", x, gain=gain)
        case "Tanh" if after_softplus:
            return Activation("Mish", x, gain=gain) if is_product and inner == {(1,): 1} else None
        case "Erf" if is_half_sum and is_same(inner, {(1,): math.sqrt(0.5)}):
            return Activation("Gelu", x, {"approximate": "none"}, gain=2 * gain)
        case "Tanh" if is_half_sum and is_same(inner, {(1,): _TANH_SLOPE, (3,): _TANH_SLOPE * _TANH_CUBIC}):
            return Activation("Gelu", x, {"approximate": "tanh"}, gain=2 * gain)
        case "HardSigmoid" | "Clip" if is_product and inner.keys() <= {(0,), (1,)} and (ramp := _ramp(gate)):
            height, alpha, beta = ramp
            if is_near(alpha * inner.get((1,), 0), 1 / 6) and is_near(alpha * inner.get((0,), 0) + beta, 0.5):
                return Activation("HardSwish", x, gain=gain * height)
    return None


def _ramp(gate: Node) -> tuple[float, float, float] | None:
    """The gate as `height * HardSigmoid(alpha, beta)`."""
    settings = _single(gate).settings
    if gate.op_type == "HardSigmoid":
        return 1.0, settings["alpha"], settings["beta"]
    top = settings["max"]
    return (top, 1 / top, 0.0) if settings["min"] == 0 and top is not None and 0 < top < 1e6 else None


def _hard_sigmoid(clip: Node, scale: float, nodes: list[Node]) -> Activation | None:
    """clip(a * x + b, 0, top) / top"""
    ramp = _ramp(clip)
    if ramp is None or not is_near(scale * ramp[0], 1):
        return None
    return _finished(clipped_line(clip, ramp[1]), nodes)


def clipped_line(clip: Node, scale: float) -> Activation:
    """HardSigmoid for `clip(scale * y, 0, 1)`, reaching back over the scalar arithmetic that computes y."""
    found = Activation("HardSigmoid", operand(clip), {"alpha": scale, "beta": 0.0})
    for x in sources(operand(clip), depth=2)[1:]:
        nodes: list[Node] = []
        line = expand(operand(clip), [x], nodes)
        if line and line.keys() <= {(0,), (1,)} and all(sole_user(node.outputs[0]) for node in nodes):
            settings = {"alpha": scale * line.get((1,), 0.0), "beta": scale * line.get((0,), 0.0)}
            if abs(settings["alpha"]) < 1e30 and keeps_digits(settings["beta"]):
                found = Activation("HardSigmoid", x, settings, tuple(nodes))
    return found


def _finished(found: Activation, nodes: list[Node]) -> Activation:
    gain = 1.0 if is_near(found.gain, 1) else found.gain
    return replace(found, gain=gain, nodes=tuple(dict.fromkeys([*found.nodes, *nodes])))


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return x * _sigmoid(2 * _TANH_SLOPE * (x + _TANH_CUBIC * x**3))
    return x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


_FORMULAS: dict[str, Callable[..., Array]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
    "Clip": lambda x, min, max: np.clip(x, min, max),
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "SiLU": lambda x: x * _sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Gelu": _gelu,
}
