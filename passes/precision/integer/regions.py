"""Quantizes the units of a convolutional network. Where two of them meet, the tensor stays in bytes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from fuser import (
    LINEAR,
    Array,
    Form,
    Link,
    Node,
    Patch,
    Site,
    Value,
    argument,
    attributes,
    is_constant,
    is_op,
    name_of,
    operands,
    rank,
    require,
)

from ...common.nchwc import POOLS
from .calibration import ChannelRanges, Observer, Patches
from .kernels import Kernels, QuantizedTensor, QuantizedWeights
from .parameters import QParams, RangeMargin, choose_qparams
from .units import AS_SUM, BYTES, PER_CHANNEL, PER_TENSOR, Kind, Unit, channels, is_one_pixel

_HOLDS_LAYOUT = (*LINEAR, "Flatten", "Shape", *POOLS)


class Regions:
    """The units of one model, with what calibration shows of them."""

    def __init__(self, units: Sequence[Unit], weight_limit: int) -> None:
        self.units, self._weight_limit = units, weight_limit
        values = (value for unit in units for value in unit.byte_values)
        self.ranges = {value: ChannelRanges(channels(value), 1 - require(rank(value))) for value in values}
        self._patches = {unit: Patches(require(unit.layer)) for unit in units if unit.has_weights}
        self._weights: dict[tuple[Unit, bytes, bool], QuantizedWeights] = {}

    @property
    def observers(self) -> list[tuple[Value, Observer]]:
        return [*self.ranges.items(), *((unit.inputs[0], patches) for unit, patches in self._patches.items())]

    def objection(self, unit: Unit) -> str:
        if any(self.ranges[value].is_far_from_zero for value in unit.byte_values):
            return "its values lie too far from zero for their spread"
        return next(filter(None, (self.ranges[value].objection for value in unit.byte_values)), "")

    def site(self, unit: Unit) -> Site:
        forms = {BYTES: Form(saved_bytes=3 * require(unit.layer).weights.size if unit.has_weights else 0)}
        if unit.activation:
            flat = sum(map(self._unevenness, unit.byte_values)) / 2
            forms |= {PER_CHANNEL: Form(0.7), PER_TENSOR: Form(flat)}
        elif is_op(unit.nodes[0], "LeakyRelu") and 0 < argument(unit.nodes[0], "alpha") < 1:
            forms[AS_SUM] = Form()
        return Site(unit.name, unit.nodes, forms, layers=unit.has_weights)

    def links(self, sites: Mapping[Unit, Site]) -> Iterator[Link]:
        owners = {node: site for site in sites.values() for node in site.nodes}
        for value in dict.fromkeys(value for unit in sites for value in unit.byte_values):
            source = value.producer()
            users = [node for node in value.consumers() if not is_op(node, "Shape")]
            readers = [owners.get(node) if node.graph is value.graph else None for node in users]
            readers += [None] * value.is_graph_output()
            yield Link(
                owners.get(source) if source else None,
                list(dict.fromkeys(readers)),
                self.ranges[value].elements,
            )

    def weights(self, unit: Unit, steps: Array, rough: bool) -> QuantizedWeights:
        if (key := (unit, steps.tobytes(), rough)) not in self._weights:
            patches = self._patches[unit].within(self.ranges[unit.inputs[0]]) if unit.has_weights else None
            self._weights[key] = QuantizedWeights.of(
                require(unit.layer), steps, self._weight_limit, patches, rough
            )
        return self._weights[key]

    def _unevenness(self, value: Value) -> float:
        """About how many times the noise grows if all channels share one scale."""
        low, high = self.ranges[value].bounds()
        widths = (high - low)[high > low]
        return float(np.mean(np.minimum(widths.max() / widths, 16) ** 1.6)) if len(widths) else 1.0


class RegionWriter:
    """Rewrites some units in one copy of the model."""

    def __init__(self, regions: Regions, forms: Mapping[Unit, str], margin: RangeMargin, rough: bool) -> None:
        self._regions, self._forms, self._rough = regions, forms, rough
        self._qparams = choose_qparams(forms, regions.ranges, margin)
        self._on_bytes = {node for unit in forms for node in unit.nodes}
        self._quantized: dict[tuple[Value, object], QuantizedTensor] = {}

    def rewrite(
        self, unit: Unit, patch: Patch, tensors: Mapping[str, Value]
    ) -> tuple[dict[Value, Value], list[Node]]:
        """Write the unit in 8 bits. Returns the replacements, and the new nodes other than conversions."""
        old, kernels = patch.root.outputs[0], Kernels(patch)
        inputs = [self._read(patch, value, tensors[name_of(value)]) for value in unit.inputs]
        conversions = len(patch.nodes)
        result = self._quantized[unit.output, old.graph] = self._compute(patch, unit, inputs)
        own = patch.nodes[conversions:]
        replacements = {
            old: kernels.dequantize(result, self._is_read_by_one_conv(unit.output), _feeds_erf(old))
        }
        for user in old.consumers():
            if is_op(user, "Shape") and user.graph is old.graph:
                replacements[user.outputs[0]] = patch.like(user, result.value)
        return replacements, own

    def _read(self, patch: Patch, value: Value, floats: Value) -> QuantizedTensor:
        found = self._quantized.get(key := (value, patch.root.graph))
        if found is None or found.value.graph is None:  # the patch that made it was refused
            found = Kernels(patch).quantize(floats, self._qparams[value], self._comes_channels_first(value))
        self._quantized[key] = found
        return found

    def _compute(self, patch: Patch, unit: Unit, inputs: Sequence[QuantizedTensor]) -> QuantizedTensor:
        kernels, qparams, x, node = Kernels(patch), self._qparams[unit.output], inputs[0], unit.nodes[0]
        flat, like_output = (
            np.ones_like(qparams.scale),
            partial(kernels.equalized, equalization=qparams.equalization),
        )
        match unit.kind:
            case Kind.CONV:
                return kernels.conv(
                    x, require(unit.layer), self._regions.weights(unit, x.qparams.scale, self._rough), qparams
                )
            case Kind.GATED if self._forms[unit] != BYTES:
                return kernels.in_floats(require(unit.activation), x, qparams)
            case Kind.GATED:
                gate = kernels.gate(require(unit.activation).kind, x)
                return kernels.apply("Mul", like_output(x), gate, qparams=qparams)
            case Kind.SIGMOID:
                return kernels.apply("Sigmoid", kernels.equalized(x, flat), qparams=qparams)
            case Kind.MUL:
                return kernels.apply(
                    "Mul", like_output(x), kernels.equalized(inputs[1], flat), qparams=qparams
                )
            case Kind.ADD:
                return kernels.apply("Add", *map(like_output, inputs), qparams=qparams)
            case Kind.SCALABLE if is_op(node, "ReduceMean", "GlobalAveragePool"):
                return kernels.global_average(like_output(x), qparams)
            case Kind.SCALABLE if self._forms[unit] == AS_SUM:
                return kernels.leaky_relu(like_output(x), argument(node, "alpha"), qparams)
            case Kind.SCALABLE:
                return kernels.apply(node.op_type, like_output(x), qparams=qparams, **attributes(node))
            case Kind.MOVE:
                return QuantizedTensor(patch.like(patch.root, x.value), x.qparams)
            case Kind.CLIP:
                return kernels.clip(x, unit.limits)
        parts = [
            y
            if y.qparams.zero == qparams.zero
            else kernels.affine(y, y.qparams.recast(y.qparams.equalization, qparams.zero))
            for y in inputs
        ]
        joined = QParams(np.concatenate([part.qparams.scale for part in parts]), qparams.zero)
        return QuantizedTensor(patch.op("Concat", *(part.value for part in parts), axis=1), joined)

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
        return not is_one_pixel(value) and len(self._qparams[value].scale) > 1


def _feeds_erf(value: Value) -> bool:
    return any(is_op(node, "Erf") for user in value.consumers() for node in user.successors())
