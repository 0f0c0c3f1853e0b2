"""Rewrites chosen units to compute on bytes. Where two of them meet, the tensor stays in bytes."""

from collections.abc import Iterable, Sequence

import numpy as np

from fuser import (
    LINEAR,
    Context,
    Model,
    Node,
    Patch,
    Value,
    attributes,
    is_constant,
    is_op,
    name_of,
    operands,
    require,
    rule,
)
from fuser.graph.names import clone
from fuser.graph.queries import is_private
from fuser.rewriting.driver import Rewriter

from ...common.nchwc import POOLS
from . import nearest
from .dense import integer_product, quantize_now
from .kernels import Bytes, Kernels
from .recipe import Recipe
from .units import Kind, Unit, is_one_pixel

_HOLDS_LAYOUT = (*LINEAR, "Flatten", "Shape", *POOLS)


def lower(model: Model, units: Sequence[Unit], recipe: Recipe, context: Context) -> dict[str, Unit]:
    """Edit the model that the units were found in, or a copy of it.

    Returns the unit that each new node computes for, by name. Conversions have none.
    """
    lowering = _Lowering(model, units, recipe)
    Rewriter([rule(None, where=lowering.is_next)(lowering.quantize)])(model, context)
    if "int8-resize" not in context.options.skip:
        Rewriter(nearest.RULES)(model, context)
    return lowering.owners


def lowered_copy(
    model: Model, units: Sequence[Unit], recipe: Recipe, context: Context
) -> tuple[Model, dict[str, Unit]]:
    copy = clone(model)
    return copy, lower(copy, units, recipe, context)


class _Lowering:
    def __init__(self, model: Model, units: Sequence[Unit], recipe: Recipe) -> None:
        self._recipe = recipe
        self._pending = {unit.name: unit for unit in units}
        self._on_bytes = {node for unit in units if unit.byte_values for node in unit.nodes}
        values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
        self._floats = {name_of(value): value for value in values}
        self._bytes: dict[Value, Bytes] = {}
        self._dynamic: dict[Value, Sequence[Value]] = {}
        self.owners: dict[str, Unit] = {}
        # The graph is about to change, so these are found first.
        boundary = {value for unit in units for value in unit.byte_values}
        self._by_axis_in = set(filter(self._comes_channels_first, boundary))
        self._by_axis_out = set(filter(self._is_read_by_one_conv, boundary))
        dense = {node for unit in units if unit.kind is Kind.DENSE for node in unit.nodes}
        self._read_only_here = {x for x in recipe.smoothings if is_private(x, dense)}

    def is_next(self, node: Node) -> bool:
        """Units go in the graph's order, so that each finds its inputs in bytes already."""
        return bool(node.outputs) and node.outputs[0].name == next(iter(self._pending), None)

    def quantize(self, patch: Patch) -> dict[Value, Value]:
        old, kernels = patch.root.outputs[0], Kernels(patch)
        unit = self._pending.pop(name_of(old))
        if unit.kind is Kind.DENSE:
            replacements = {old: self._dense(patch, unit)}
            self._claim(patch.nodes, unit)
        else:
            inputs = [self._read(kernels, value) for value in unit.inputs]
            conversions = len(patch.nodes)
            result = _compute(patch, unit, inputs, self._recipe)
            self._claim(patch.nodes[conversions:], unit)
            self._bytes[unit.output] = result
            floats = kernels.dequantize(result, unit.output in self._by_axis_out, _feeds_erf(old))
            replacements = {old: floats}
            for user in old.consumers():
                if is_op(user, "Shape") and user.graph is old.graph:
                    replacements[user.outputs[0]] = patch.like(user, result.value)
        self._floats[unit.name] = replacements[old]
        return replacements

    def _claim(self, nodes: Iterable[Node], unit: Unit) -> None:
        self.owners |= {name_of(node.outputs[0]): unit for node in nodes}

    def _read(self, kernels: Kernels, value: Value) -> Bytes:
        if value not in self._bytes or _is_gone(self._bytes[value].value):
            x = self._floats[name_of(value)]
            self._bytes[value] = kernels.quantize(x, self._recipe.grids[value], value in self._by_axis_in)
        return self._bytes[value]

    def _dense(self, patch: Patch, unit: Unit) -> Value:
        (value,) = unit.inputs
        if value not in self._dynamic or _is_gone(self._dynamic[value][0]):
            x = self._floats[name_of(value)]
            smooth = self._recipe.smoothings[value].apply(patch, x, value in self._read_only_here)
            self._dynamic[value] = quantize_now(patch, smooth)
        self.owners[unit.name] = unit
        return integer_product(patch, self._dynamic[value], self._recipe.rounded(unit))

    def _comes_channels_first(self, start: Value) -> bool:
        """Whether the tensor may be quantized with a scale for each channel.

        That is free with channels first, and hundreds of times slower with channels last. onnxruntime puts
        them last wherever it can then cancel a Transpose, such as those around its 8-bit Convs.
        """
        nodes = [start.producer()]
        seen = set(nodes)
        while nodes:
            node = nodes.pop()
            if node in self._on_bytes or is_op(node, "Transpose"):
                return False
            if node is not None and not is_op(node, *_HOLDS_LAYOUT):
                further = {value.producer() for value in operands(node) if not is_constant(value)} - seen
                seen |= further
                nodes += further
        return self._has_many_scales(start)

    def _is_read_by_one_conv(self, value: Value) -> bool:
        """Whether the tensor may be dequantized with a scale for each channel.

        onnxruntime repeats that for each reader, and may fuse other readers into kernels that take one scale.
        """
        readers = [node for node in value.consumers() if node not in self._on_bytes]
        return (
            len(readers) == 1 and is_op(readers[0], "Conv", "ConvTranspose") and self._has_many_scales(value)
        )

    def _has_many_scales(self, value: Value) -> bool:
        return not is_one_pixel(value) and len(self._recipe.grids[value].scale) > 1


def _is_gone(value: Value) -> bool:
    """As it is after the patch that made it was refused."""
    return value.graph is None


def _feeds_erf(value: Value) -> bool:
    return any(is_op(node, "Erf") for user in value.consumers() for node in user.successors())


def _compute(patch: Patch, unit: Unit, inputs: Sequence[Bytes], recipe: Recipe) -> Bytes:
    kernels, grid, x, node = Kernels(patch), recipe.grids[unit.output], inputs[0], unit.nodes[0]
    flat = np.ones_like(grid.scale)
    match unit.kind:
        case Kind.CONV:
            return kernels.conv(x, require(unit.layer), recipe.rounded(unit), grid)
        case Kind.GATED:
            gate = kernels.gate(unit.activation, x)
            return kernels.apply("Mul", kernels.with_profile(x, grid.profile), gate, grid=grid)
        case Kind.SIGMOID:
            return kernels.apply("Sigmoid", kernels.with_profile(x, flat), grid=grid)
        case Kind.MUL:
            gate = kernels.with_profile(inputs[1], flat)
            return kernels.apply("Mul", kernels.with_profile(x, grid.profile), gate, grid=grid)
        case Kind.ADD:
            return kernels.apply("Add", *(kernels.with_profile(y, grid.profile) for y in inputs), grid=grid)
        case Kind.SCALABLE:
            x = kernels.with_profile(x, grid.profile)
            if is_op(node, "ReduceMean", "GlobalAveragePool"):
                return kernels.global_average(x, grid)
            return kernels.apply(node.op_type, x, grid=grid, **attributes(node))
        case Kind.MOVE:
            return Bytes(patch.like(patch.root, x.value), grid)
    parts = [
        y if y.grid.zero == grid.zero else kernels.affine(y, y.grid.recast(y.grid.profile, grid.zero))
        for y in inputs
    ]
    return Bytes(patch.op("Concat", *(part.value for part in parts), axis=1), grid)
