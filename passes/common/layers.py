"""A Conv, ConvTranspose, Gemm or MatMul with constant weights, as one kind of thing to calculate with."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuser import (
    LINEAR,
    Array,
    DataType,
    Node,
    Patch,
    Value,
    argument,
    attributes,
    constant,
    is_op,
    operand,
    operands,
    optional_operand,
    producer,
    rank,
    require,
    size_of,
    sole_user,
)

from .numerics import CANCELS_DIGITS, keeps_digits, require_digits
from .tied import is_copy_of_table

EXACT_TYPES = (DataType.FLOAT, DataType.DOUBLE)
"""Rounding changed weights to a half type would cost more than an exact pass may."""
ENDS = "|".join([*LINEAR, "Add"])
"""The operators that a layer can end in."""

_WINDOW = ("op_type", "x", "kernel", "strides", "dilations", "pads")
_LARGEST_COPY = 1 << 18  # elements of weights that another node shares


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear operator with constant weights and its bias, in one layout whatever the operator."""

    op_type: str
    x: Value
    weights: Array
    """Always [outputs, inputs of one group, *kernel], whatever the operator stores."""
    bias: Array | None = None
    groups: int = 1
    geometry: dict[str, Any] = field(default_factory=dict)
    """A convolution's attributes, but for `group` and `kernel_shape`."""
    nodes: tuple[Node, ...] = ()
    """The operator, and the Add of a MatMul's bias."""
    stored: Array | None = None
    """`weights` as they were read. While they are unchanged, `build` reuses the stored tensor."""

    @staticmethod
    def of(node: Node | None, dtypes: tuple[DataType, ...] = EXACT_TYPES) -> Layer | None:
        """The layer that is this node alone."""
        if node is None or not is_op(node, *LINEAR) or operand(node, 1).dtype not in dtypes:
            return None
        weights, offset = constant(operand(node, 1)), optional_operand(node, 2)
        bias = constant(offset)
        if weights is None or not weights.size or (bias is None and offset is not None):
            return None
        if node.op_type in ("Gemm", "MatMul"):
            return _dense(node, weights, bias) if weights.ndim == 2 else None
        geometry = attributes(node)
        geometry.pop("kernel_shape", None)
        groups = geometry.pop("group", 1)
        if weights.ndim < 3 or len(weights) % groups:
            return None
        if node.op_type == "ConvTranspose":
            weights = _swap_within_groups(weights, groups)
        return Layer(node.op_type, operand(node), weights, bias, groups, geometry, (node,), weights)

    @staticmethod
    def starting_at(node: Node | None, dtypes: tuple[DataType, ...] = EXACT_TYPES) -> Layer | None:
        """The layer of this node, with the bias that follows if it is a MatMul."""
        layer = Layer.of(node, dtypes)
        add = layer and layer.op_type == "MatMul" and sole_user(layer.output)
        if layer and add and is_op(add, "Add"):
            bias = next((each for each in map(constant, operands(add)) if each is not None), None)
            fits = bias is not None and bias.size == layer.outputs and bias.shape[-1:] == (layer.outputs,)
            if bias is not None and fits and bias.ndim <= (rank(layer.x) or 1):
                return replace(layer, bias=bias.ravel(), nodes=(*layer.nodes, add))
        return layer

    @staticmethod
    def ending_at(value: Value | None, dtypes: tuple[DataType, ...] = EXACT_TYPES) -> Layer | None:
        add = producer(value, "Add")
        if add is None:
            return Layer.of(producer(value, *LINEAR), dtypes)
        layers = (Layer.starting_at(producer(each, "MatMul"), dtypes) for each in operands(add))
        return next((layer for layer in layers if layer and layer.output is value), None)

    @staticmethod
    def reading(value: Value) -> list[Layer] | None:
        """The layers that take the value as their input, if nothing else needs it."""
        layers = [Layer.starting_at(user) for user in value.consumers()]
        found = [
            layer for layer in layers if layer and layer.x is value and layer.output.graph is value.graph
        ]
        return found if found and len(found) == len(layers) and not value.is_graph_output() else None

    @staticmethod
    def depthwise(x: Value, scale: Array, shift: Array | None = None) -> Layer:
        """A scale and a shift for each channel, as a 1x1 Conv2d."""
        return Layer("Conv", x, scale.reshape(-1, 1, 1, 1), shift, groups=scale.size)

    @staticmethod
    def identity(x: Value) -> Layer:
        """The depthwise Conv2d that changes nothing. It takes an image into the blocked layout."""
        return Layer.depthwise(x, np.ones(require(size_of(x, 1))))

    @staticmethod
    def stacked(layers: list[Layer]) -> Layer:
        """One layer with the outputs of all these parallel ones."""
        weights = np.concatenate([layer.weights for layer in layers])
        return replace(
            layers[0], weights=weights, bias=np.concatenate([layer.bias_or_zeros for layer in layers])
        )

    @property
    def output(self) -> Value:
        return self.nodes[-1].outputs[0]

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[0])

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1]) * self.groups

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(self.weights.shape[2:])

    @property
    def rank(self) -> int | None:
        """Of the input and the output."""
        return self.weights.ndim if self.kernel else 2 if self.op_type == "Gemm" else rank(self.x)

    @property
    def axis(self) -> int:
        """The channel axis, counted from the end."""
        return -1 - len(self.kernel)

    @property
    def strides(self) -> list[int]:
        return list(self.geometry.get("strides", [1] * len(self.kernel)))

    @property
    def dilations(self) -> list[int]:
        return list(self.geometry.get("dilations", [1] * len(self.kernel)))

    @property
    def pads(self) -> list[int] | None:
        """All the starts and then all the ends, or None if they depend on the input's size."""
        mode = self.geometry.get("auto_pad", "NOTSET")
        if "output_shape" in self.geometry:
            return None
        if mode in ("NOTSET", "VALID"):
            pads = list(self.geometry.get("pads", [0] * 2 * len(self.kernel)))
            return None if mode == "VALID" and any(pads) else pads
        if self.op_type != "Conv" or {*self.strides, *self.dilations} != {1}:
            return None
        less, more = [(k - 1) // 2 for k in self.kernel], [k // 2 for k in self.kernel]
        return less + more if mode == "SAME_UPPER" else more + less

    @property
    def sees_border(self) -> bool:
        """Whether a constant input can give an output that varies with position."""
        return self.op_type == "ConvTranspose" or self.pads is None or any(self.pads)

    @property
    def is_pointwise(self) -> bool:
        return {*self.kernel, *self.strides} <= {1} and not self.sees_border

    @property
    def is_depthwise(self) -> bool:
        return self.op_type == "Conv" and self.groups == self.inputs == self.outputs > 1

    @property
    def bias_or_zeros(self) -> Array:
        """The bias in double precision; zeros if there is none."""
        return np.zeros(self.outputs) if self.bias is None else self.bias.astype(np.float64)

    def is_parallel_to(self, other: Layer) -> bool:
        """Whether both are dense and read the same windows of the same tensor."""
        same = all(getattr(self, name) == getattr(other, name) for name in _WINDOW)
        alike = self.pads is not None and self.op_type != "ConvTranspose"
        return same and self.groups == other.groups == 1 and (alike or self.geometry == other.geometry)

    def rows(self, start: int, stop: int) -> Layer:
        """The dense layer that computes only these outputs."""
        return replace(self, weights=self.weights[start:stop], bias=self.bias_or_zeros[start:stop])

    def along_rows(self) -> Layer:
        """A one-dimensional convolution as a two-dimensional one, of each row of an image."""
        geometry = dict(self.geometry)
        for name, unit in (("strides", 1), ("dilations", 1), ("output_padding", 0), ("pads", 0)):
            if name in geometry:
                geometry[name] = [number for given in geometry[name] for number in (unit, given)]
        return replace(self, weights=self.weights[:, :, None], geometry=geometry)

    def response(self, levels: Array) -> Array:
        """What an input that is constant in each channel adds to each output, away from the border."""
        sums = self.weights.reshape(self.groups, -1, self.weights.shape[1], np.prod(self.kernel, dtype=int))
        return np.einsum("goik,gi->go", sums, levels.reshape(self.groups, -1), dtype=np.float64).ravel()  # type: ignore[no-any-return]

    def fold_output_affine(self, scale: Array, shift: Array) -> Layer:
        """scale * layer(x) + shift, for each output channel."""
        weights = self.weights
        if (scale != 1).any():
            weights = weights * scale.reshape(-1, *[1] * (weights.ndim - 1))
            if not keeps_digits(
                self.bias_or_zeros * scale
            ):  # whole weights give exact sums, and scaled ones do not
                require((self.weights != np.rint(self.weights)).any(), CANCELS_DIGITS)
        require(np.isfinite(self.bias_or_zeros).all() or scale.all(), "its bias is infinite")
        return replace(self, weights=weights, bias=self.bias_or_zeros * scale + shift)

    def fold_input_affine(self, scale: Array, shift: Array) -> Layer:
        """layer(scale * x + shift), for each input channel."""
        require(not (shift.any() and self.sees_border), "the padding would be shifted too")
        return replace(self.with_input_scale(scale), bias=self.bias_or_zeros + self.shift_as_bias(shift))

    def with_input_scale(self, scale: Array) -> Layer:
        """layer(scale * x), for each input channel."""
        if (scale == 1).all():
            return self
        per_row = np.repeat(scale.reshape(self.groups, -1), self.outputs // self.groups, axis=0)
        return replace(self, weights=self.weights * per_row.reshape(*per_row.shape, *[1] * len(self.kernel)))

    def shift_as_bias(self, shift: Array) -> Array:
        """The bias that stands for a shift of the input. Refuses one that the sums would cancel."""
        if not shift.any():
            return np.zeros(self.outputs)
        require_digits(
            shift, np.sqrt(replace(self, weights=np.square(self.weights)).response(np.square(shift)))
        )
        return self.response(shift)

    def require_own_weights(self) -> None:
        """Refuse if new weights in place of these would make the file much larger."""
        require(not self.nodes or _may_be_changed(operand(self.nodes[0], 1)), "its weights are shared")

    def build(self, patch: Patch, x: Value | None = None) -> Value:
        x = x or self.x
        weights, settings = self.operands(patch, x)
        if self.op_type != "MatMul":
            return patch.op(self.op_type, x, *weights, **settings)
        product = patch.op("MatMul", x, weights[0])
        return product if weights[1] is None else patch.op("Add", product, weights[1])

    def operands(self, patch: Patch, x: Value) -> tuple[tuple[Value, Value | None], dict[str, Any]]:
        """The weights, the bias and the attributes, as the operator takes them."""
        original = operand(self.nodes[0], 1) if self.nodes else None
        dtype = original.dtype if original else x.dtype
        settings, stored = dict(self.geometry), self.weights
        if self.kernel:
            settings |= {"group": self.groups, "kernel_shape": self.kernel}
            if self.op_type == "ConvTranspose":
                stored = _swap_within_groups(stored, self.groups)
        elif not settings.get("transB"):
            stored = stored.T
        if original is not None and self.weights is self.stored:
            weights = original
        else:
            self.require_own_weights()
            weights = patch.constant(stored, dtype)
        needs_bias = self.bias_or_zeros.any() or (self.op_type == "Gemm" and patch.opset < 11)
        return (weights, patch.constant(self.bias_or_zeros, dtype) if needs_bias else None), settings


def _may_be_changed(weights: Value) -> bool:
    """Whether a changed copy costs little. Branches share all their weights, so that copies would add up."""
    readers = [use.node for use in weights.uses()]
    if require(weights.const_value).size <= _LARGEST_COPY:
        return len({node.graph for node in readers}) <= 1
    return len(readers) == 1 and not is_copy_of_table(weights)


def why_no_layer(node: Node | None) -> str:
    """A reason for the report, if the node would be a layer with other options."""
    is_overridable = (
        node is not None
        and is_op(node, *LINEAR)
        and any(v.is_initializer() and v.is_graph_input() for v in operands(node))
    )
    return "its weights are inputs too, which --freeze-weights changes" if is_overridable else ""


def _dense(node: Node, matrix: Array, bias: Array | None) -> Layer | None:
    if node.op_type == "MatMul":
        weights = matrix.T
        return Layer("MatMul", operand(node), weights, nodes=(node,), stored=weights)
    stored = matrix if argument(node, "transB") else matrix.T
    if argument(node, "transA") or (bias is not None and bias.ndim == 2 and len(bias) != 1):
        return None
    if bias is not None:
        bias = np.broadcast_to(bias.ravel(), len(stored)).astype(np.float64) * argument(node, "beta")
    weights = stored if (alpha := argument(node, "alpha")) == 1 else stored.astype(np.float64) * alpha
    return Layer(
        "Gemm", operand(node), weights, bias, 1, {"transB": argument(node, "transB")}, (node,), stored
    )


def _swap_within_groups(weights: Array, groups: int) -> Array:
    """[a, b / groups, ...] to [b, a / groups, ...]"""
    rows, _, *kernel = weights.shape
    grouped = weights.reshape(groups, rows // groups, *weights.shape[1:])
    return grouped.swapaxes(1, 2).reshape(-1, rows // groups, *kernel)
