"""Quantizes Gemm, MatMul and embedding tables. Layers that share an input or their weights go together."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, repeat

import numpy as np

from fuser import (
    Array,
    Const,
    DataType,
    Form,
    Model,
    Node,
    Op,
    Patch,
    Site,
    Target,
    Value,
    argument,
    constant,
    is_constant,
    is_op,
    is_private,
    name_of,
    operand,
    rank,
    require,
    rule,
    walk,
)

from ...common.layers import Layer
from .calibration import ChannelRanges, Observer, Patches
from .gptq import bias_correction, round_weights
from .products import (
    Product,
    QuantizedInput,
    StoredWeights,
    has_matmul_nbits,
    look_up,
    multiply,
    prepare_input,
    store,
)
from .smoothquant import SmoothQuant
from .units import LONGEST_SUM

TABLE = Product("table")
"""The form of a table that is no layer's weights: a scale for each row."""
_SMALLEST_TABLE = 1 << 14
_GLIMPSE = 256
"""The rows of inputs and of weights from which noise is guessed."""
_LOUD = 3
"""Rows over this many times as long as the median count as that long. A decoder's first token has such."""


@dataclass(eq=False)
class DenseGroup:
    """Dense layers and lookups that share an input or weights, and so take the same form."""

    layers: list[tuple[Node, ...]] = field(default_factory=list)
    """The nodes of each layer. A `Layer` would hold its weights in memory."""
    lookups: list[Node] = field(default_factory=list)
    """The Gathers from a table, which may be the weights of the layers too."""
    digests: dict[Node, Hashable] = field(default_factory=dict)
    """The hash of the weights, for each layer's first node and each lookup."""
    products: dict[str, Product] = field(default_factory=dict)
    _ranges: ChannelRanges | None = None
    _patches: Patches | None = None
    _stored: dict[Hashable, StoredWeights] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        return [*(node for nodes in self.layers for node in nodes), *self.lookups]

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys(operand(nodes[0]) for nodes in self.layers))

    @property
    def width(self) -> int:
        return int(next(self._matrices()).shape[1])

    def observers(self) -> list[tuple[Value, Observer]]:
        """Create the calibration observers of the group's inputs. Call it once, if there are samples."""
        if not self.layers:
            return []
        self._ranges, self._patches = ChannelRanges(self.width, -1), Patches(_layer(self.layers[0][0]))
        return [(x, observer) for x in self.inputs for observer in (self._ranges, self._patches)]

    def drop_hidden_observers(self) -> None:
        """Do without calibration if it missed an input: the layers find its range at run time."""
        if self._ranges and self._ranges.is_hidden:
            self._ranges = self._patches = None

    @property
    def objection(self) -> str:
        return self._ranges.objection if self._ranges else ""

    def site(self, products: Sequence[Product], limit: int, rough: bool) -> Site:
        """`rough` leaves out the guesses of noise, which only a search needs."""
        self.products = {product.name: product for product in products}
        count = sum(each.size for each in self._matrices())
        noises = repeat(1.0) if rough or self._ranges is None else self._noises(products, limit)
        forms = {
            each.name: Form(noise, each.saved_bytes(count), f"int{each.bits}")
            for each, noise in zip(products, noises, strict=False)
        }
        return Site(
            name_of(self.nodes[-1].outputs[0]),
            self.nodes,
            forms,
            len(self.layers) + len(self.lookups),
            not self.layers,
        )

    def smoothing(self, product: Product) -> SmoothQuant:
        if self.lookups or self._ranges is None:
            return SmoothQuant.none(self.width)
        return self._block_smoothing if product.block else self._smoothing

    def stored(self, node: Node, product: Product, target: Target, limit: int, rough: bool) -> StoredWeights:
        """The weights of a layer or a lookup in a form."""
        rough = (
            rough or bool(self.lookups) or not self._patches
        )  # fitting a table to a layer would harm its rows
        has_bias = not self.lookups and _layer(node).bias is not None
        storage = product is TABLE, product.rotated, product.block, product.bits
        if (key := (self.digests[node], has_bias, storage, rough)) not in self._stored:
            weights, smoothing = _weights(node), self.smoothing(product)
            exact = product.rotate(weights * smoothing.scale.astype(np.float32))[None]
            inputs = None if rough else product.rotate(self._rows(smoothing))[None]
            levels = product.levels(exact, 127 if product is TABLE else limit)
            has_bias |= bool(smoothing.shift.any())
            integers = round_weights(exact, levels, inputs, centred=has_bias)
            bias = weights @ smoothing.shift if smoothing.shift.any() else np.zeros(len(weights))
            if has_bias and inputs is not None:
                bias += bias_correction(exact, levels.weights(integers), inputs)
            fused = bool(product.block) and has_matmul_nbits(target)
            # A branch's DequantizeLinear needs a constant of its own, which the folded Transpose gives it.
            is_shared = len({each.graph for each in self.digests}) > 1
            by_output = bool(self.lookups) or (bool(product.block) and is_shared)
            self._stored[key] = store(integers[0], levels, bias, product, fused, by_output)
        return self._stored[key]

    @cached_property
    def _smoothing(self) -> SmoothQuant:
        return SmoothQuant.suiting(*require(self._ranges).bounds(), self._gains)

    @cached_property
    def _block_smoothing(self) -> SmoothQuant:
        rows = self._rows(SmoothQuant.none(self.width))
        return SmoothQuant.for_blocks(np.square(rows, dtype=np.float64).mean(0), self._gains)

    @cached_property
    def _gains(self) -> Array:
        """For each input channel, the sum of its squared weights."""
        return sum((np.einsum("oi,oi->i", each, each) for each in self._matrices()), np.zeros(self.width))

    def _matrices(self) -> Iterator[Array]:
        """The distinct weights, as [outputs, inputs]."""
        return map(_weights, {digest: node for node, digest in self.digests.items()}.values())

    def _rows(self, smoothing: SmoothQuant, most: int | None = None) -> Array:
        rows = require(self._patches).within(require(self._ranges))[..., 0]
        rows = rows[:: -(-len(rows) // most)] if most else rows
        rows = (rows - smoothing.shift.astype(np.float32)) / smoothing.scale.astype(np.float32)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-30)
        return np.asarray(rows * np.minimum(1, _LOUD * np.median(lengths) / lengths))

    def _noises(self, products: Sequence[Product], limit: int) -> Iterator[float]:
        """For each form, the squared error over the squared output."""
        glimpse = np.vstack([each[:: -(-len(each) // _GLIMPSE)] for each in self._matrices()])
        for _, alike in groupby(products, lambda each: bool(each.block)):
            smoothing = self.smoothing((forms := list(alike))[0])
            shift, scale = smoothing.shift, smoothing.scale
            rows, weights = self._rows(smoothing, _GLIMPSE).astype(np.float64), glimpse * scale
            low, high = ((each - shift) / scale for each in require(self._ranges).bounds(-0.5))
            signal = np.square((rows + shift / scale) @ weights.T).mean() + 1e-30
            for each in forms:
                yield float(1e4 * each.noise(weights, limit, rows, high.max() - low.min()).mean() / signal)


@rule(Op("MatMul", "x", Op("Transpose", Const("table"), name="transpose", shared=True)))
def expose_tied_weights(patch: Patch, x: Value, table: Array, transpose: Node) -> Value:
    """An output layer that reads its embedding table through a Transpose becomes a plain dense layer."""
    require(table.ndim == 2 and argument(transpose, "perm", [1, 0]) == [1, 0])
    return patch.op("MatMul", x, patch.constant(table.T))


def find_dense_groups(model: Model, is_blocked: Callable[[Node], object]) -> list[DenseGroup]:
    from networkx.utils import UnionFind

    members: dict[tuple[Node, ...], Hashable] = {}
    sharing = UnionFind()
    for node in walk(model.graph):
        layer = Layer.starting_at(node, (DataType.FLOAT,)) if is_op(node, "Gemm", "MatMul") else None
        nodes = layer.nodes if layer else (node,)
        if any(map(is_blocked, nodes)) or not (_is_quantizable(layer) if layer else _is_lookup(node)):
            continue
        members[nodes] = _digest(_weights(node))
        sharing.union(members[nodes], *([layer.x] if layer else []))
    groups: dict[Hashable, DenseGroup] = defaultdict(DenseGroup)
    for nodes, digest in members.items():
        group = groups[sharing[digest]]
        group.digests[nodes[0]] = digest
        if is_op(nodes[0], "Gather"):
            group.lookups += nodes
        else:
            group.layers.append(nodes)
    return list(groups.values())


class DenseWriter:
    """Rewrites the nodes of one group in one copy of the model."""

    def __init__(self, group: DenseGroup, form: str, limit: int, rough: bool) -> None:
        self._group, self._product, self._limit, self._rough = group, group.products[form], limit, rough
        self._private = {name_of(x) for x in group.inputs if is_private(x, set(group.nodes))}
        self._inputs: dict[tuple[Value, object], QuantizedInput] = {}

    def rewrite(self, first: Node, patch: Patch) -> Value:
        """Replace the layer or the lookup that starts at `first` in the original."""
        group, product = self._group, self._product
        stored = group.stored(first, product, patch.target, self._limit, self._rough)
        if first in group.lookups:
            return look_up(patch, operand(patch.root, 1), stored, product)
        layer = require(Layer.ending_at(patch.root.outputs[0]))
        if (key := (layer.x, patch.root.graph)) not in self._inputs or self._inputs[key].values[
            0
        ].graph is None:
            smooth = group.smoothing(product).apply(patch, layer.x, layer.x.name in self._private)
            self._inputs[key] = prepare_input(patch, smooth, product)
        return multiply(patch, self._inputs[key], stored, layer.bias_or_zeros, product)


def _layer(node: Node) -> Layer:
    return require(Layer.starting_at(node))


def _weights(node: Node) -> Array:
    return require(constant(operand(node))) if is_op(node, "Gather") else _layer(node).weights


def _digest(weights: Array) -> Hashable:
    """Equal for equal matrices, however they are stored."""
    return weights.shape, hashlib.sha256(np.ascontiguousarray(weights, np.float32).data).digest()


def _is_quantizable(layer: Layer) -> bool:
    is_finite = np.isfinite(layer.weights).all() and np.isfinite(layer.bias_or_zeros).all()
    return bool(is_finite) and layer.inputs <= LONGEST_SUM and not is_constant(layer.x)


def _is_lookup(node: Node) -> bool:
    """Whether the node takes rows of a large table of floats."""
    if not is_op(node, "Gather") or argument(node, "axis") != 0 or rank(operand(node, 1)) is None:
        return False
    table = constant(operand(node))
    if table is None or table.ndim != 2 or table.dtype != np.float32 or table.size < _SMALLEST_TABLE:
        return False
    return table.shape[1] >= 16 and bool(np.isfinite(table).all())
