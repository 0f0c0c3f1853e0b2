"""Tensors that share their channels, which can therefore be dropped or added only in all of them at once."""

from dataclasses import dataclass, field, replace

import numpy as np

from fuser import (
    Array,
    Node,
    Patch,
    Value,
    argument,
    constant,
    is_constant,
    is_op,
    operands,
    rank,
    require,
    scalar,
    size_of,
)

from .elementwise import UNARY
from .layers import Layer
from .nchwc import POOLS
from .upsampling import spatial_scales

_LARGEST = 300  # tensors in a group


@dataclass
class ChannelGroup:
    """Dense layers write the channels, `steps` work on each channel alone, and dense layers read them."""

    count: int
    axis: int
    writers: dict[Value, Layer] = field(default_factory=dict)
    steps: dict[Value, Node] = field(default_factory=dict)
    readers: dict[Value, Layer] = field(default_factory=dict)
    """All three are keyed by their output."""
    through: Node | None = None
    """A grouped Conv that counts as a step, since `rebuilt` is given its replacement."""

    @staticmethod
    def around(start: Value, count: int, axis: int, through: Node | None = None) -> ChannelGroup:
        """Refuses if any other kind of node touches the channels."""
        group, pending, seen = ChannelGroup(count, axis, through=through), [start], {start}
        while pending:
            value = pending.pop()
            require(not value.is_graph_output() and value.graph is start.graph, "the channels are an output")
            require((size_of(value, axis), rank(value)) == (count, rank(start)) and len(seen) < _LARGEST)
            linked = group._add_source(value) + [
                v for user in value.consumers() for v in group._add_user(value, user)
            ]
            pending += [each for each in dict.fromkeys(linked) if each not in seen]
            seen.update(linked)
        return group

    @property
    def nodes(self) -> list[Node]:
        layers = [*self.writers.values(), *self.readers.values()]
        return [*self.steps.values(), *(node for layer in layers for node in layer.nodes)]

    def rebuilt(
        self,
        patch: Patch,
        order: Array,
        readers: dict[Value, Layer] | None = None,
        grouped: Layer | None = None,
    ) -> dict[Value, Value]:
        """Replacements after which channel i is the old `order[i]`, or an idle one where that is -1."""
        readers = readers or self.readers
        built: dict[Value, Value] = {}

        def pick(array: Array, axis: int, idle: float = 0) -> Array:
            picked = np.take(array, order, axis)
            np.moveaxis(picked, axis, 0)[order < 0] = idle
            return picked

        def writing(layer: Layer) -> Layer:
            return replace(layer, weights=pick(layer.weights, 0), bias=pick(layer.bias_or_zeros, 0))

        def reading(layer: Layer) -> Layer:
            return replace(layer, weights=pick(layer.weights, 1), x=member(layer.x))

        def argument_for(value: Value | None) -> Value | None:
            if value is None or (array := constant(value)) is None:
                return value and member(value)
            varies = array.ndim >= -self.axis and array.shape[self.axis] > 1
            return patch.constant(pick(array, self.axis, idle=1)) if varies else value

        def member(value: Value) -> Value:
            if value not in built:
                if value in self.writers:
                    layer = reading(readers[value]) if value in readers else self.writers[value]
                    built[value] = writing(layer).build(patch)
                elif grouped and self.steps[value] is self.through:
                    built[value] = grouped.build(patch, member(grouped.x))
                elif depthwise := Layer.of(self.steps[value]):
                    built[value] = replace(writing(depthwise), groups=len(order)).build(
                        patch, member(depthwise.x)
                    )
                else:
                    built[value] = patch.like(self.steps[value], *map(argument_for, self.steps[value].inputs))
            return built[value]

        return {out: reading(layer).build(patch) for out, layer in readers.items() if out not in self.writers}

    def _add_source(self, value: Value) -> list[Value]:
        layer = Layer.ending_at(value)
        if layer and layer.groups == 1 and layer.axis == self.axis:
            self.writers[value] = layer
            return []
        node = require(value.producer(), "the channels are an input")
        require(self._is_step(node), f"{node.op_type} needs the channels as they are")
        self.steps[value] = node
        return [each for each in operands(node) if not is_constant(each)]

    def _add_user(self, value: Value, user: Node) -> list[Value]:
        layer = Layer.starting_at(user)
        if layer and layer.groups == 1 and layer.axis == self.axis and layer.x is value:
            self.readers[layer.output] = layer
            return []
        require(self._is_step(user), f"{user.op_type} needs the channels as they are")
        return [user.outputs[0]]

    def _is_step(self, node: Node) -> bool:
        """Whether it keeps channels apart, and keeps an idle channel finite."""
        first, *rest = node.inputs or [None]
        if node is self.through or is_op(node, "Add", "Sub", "Mul", "Sum", "PRelu"):
            return True
        if len(node.outputs) > 1 or not all(map(is_constant, filter(None, rest))) or is_constant(first):
            return False
        if is_op(node, "Div", "Pow"):
            return is_op(node, "Div") or scalar(rest[0]) in (2, 3)
        if is_op(node, *UNARY):
            return True
        if self.axis != 1 - (rank(node.outputs[0]) or 0):
            return False
        if is_op(node, "Resize", "Upsample"):
            return self.axis == -3 and spatial_scales(node) is not None and bool(argument(node, "scales"))
        return is_op(node, *POOLS) or bool((layer := Layer.of(node)) and layer.is_depthwise)
