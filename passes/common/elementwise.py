"""Work that treats every element alike, and so commutes with whatever only moves elements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuser import Array, Node, Patch, Value, constant, is_constant, is_op, operands, require

from .activations import OP_TYPES as ACTIVATIONS, Activation

UNARY = (*ACTIVATIONS.split("|"), "Abs", "Neg", "Erf")
BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "PRelu")
OP_TYPES = "|".join((*UNARY, *BINARY))


@dataclass(frozen=True)
class Elementwise:
    """One elementwise node, or all the nodes of a spelled-out activation."""

    inputs: list[Value]
    """Those that are not constant."""
    nodes: tuple[Node, ...]
    activation: Activation | None = None

    @staticmethod
    def ending_in(node: Node | None) -> Elementwise | None:
        if node is None or not is_op(node, *UNARY, *BINARY):
            return None
        if found := Activation.around(node):
            return Elementwise([found.x], found.nodes, found) if found.nodes[-1] is node else None
        inputs = list(dict.fromkeys(value for value in operands(node) if not is_constant(value)))
        has_computed_bounds = node.op_type in UNARY and inputs != list(node.inputs[:1])
        return Elementwise(inputs, (node,)) if inputs and not has_computed_bounds else None

    def build(self, patch: Patch, inputs: Sequence[Value], move: Callable[[Array], Array | None]) -> Value:
        """The same work on other inputs. `move` rearranges a constant to match them, or returns None."""
        if self.activation:
            return self.activation.build(patch, inputs[0])
        (node,), renamed = self.nodes, dict(zip(self.inputs, inputs, strict=True))

        def moved(value: Value | None) -> Value | None:
            if value is None or (array := constant(value)) is None:
                return value and renamed[value]
            if array.ndim == 0 or node.op_type in UNARY:  # Clip's bounds do not broadcast
                return value
            return patch.constant(require(move(array), "its constant varies with position"))

        return patch.like(node, *map(moved, node.inputs))


def aligned(array: Array, rank: int) -> Array:
    """A constant with the leading axes that broadcasting against this rank implies."""
    require(array.ndim <= rank, "the constant adds dimensions")
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def per_channel(array: Array) -> Array | None:
    """A constant for an [N, C, H, W] image, unless it varies with position."""
    return array if aligned(array, 4).shape[2:] == (1, 1) else None
