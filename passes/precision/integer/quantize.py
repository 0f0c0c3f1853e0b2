"""The int8 and int4 passes: find what can be quantized, calibrate it, and offer each place its forms."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fuser import (
    LINEAR,
    TARGETS,
    Applied,
    Calibrator,
    Context,
    DataType,
    InputError,
    Lowering,
    Model,
    Node,
    Options,
    Pass,
    Patch,
    Replacement,
    Rewriter,
    Selection,
    Site,
    Value,
    is_op,
    is_quantized,
    label,
    name_of,
    operand,
    operands,
    rank,
    rewrite_once,
    size_of,
    vocabulary_logits,
    walk,
)

from ...common.raw_inputs import reading_raw_inputs, reading_unscaled_rows
from . import weights_only
from .calibration import calibrate
from .dense import TABLE, DenseGroup, DenseWriter, expose_tied_weights, find_dense_groups
from .parameters import MARGINS
from .products import ROTATION, Product, has_matmul_nbits
from .regions import Regions, RegionWriter
from .units import Unit, find_units

_PER_AXIS_OPSET, _BLOCKED_OPSET = 13, 21
_BLOCKS = (128, 64, 32, 16)


class Quantizer(Lowering):
    """The lowering to integers. Sites are convolutional units, dense groups and single weighted nodes."""

    is_fitted = True

    def __init__(self, model: Model, context: Context, calibrator: Calibrator, bits: int) -> None:
        self._model, self._context, self._calibrator, self._bits = model, context, calibrator, bits
        self._limit = 127 if context.options.full_range_weights else context.target.weight_limit
        self.is_for_speed = bits == 8
        self.kept: dict[Node, str] = {}
        self.notes: list[str] = []
        self._units: dict[Unit, Site] = {}
        self._groups: dict[DenseGroup, Site] = {}
        self._singles: list[Site] = []
        self._regions = Regions([], self._limit)
        nodes = {node: position for position, node in enumerate(walk(model.graph))}
        if any(map(is_quantized, nodes)):
            self.notes.append("it is already quantized")
            return
        self._unscaled = reading_unscaled_rows(model)
        self._raw = set() if calibrator.has_samples else reading_raw_inputs(model, _is_layer)
        self._is_language_model = bool(vocabulary_logits(model))
        self._find_sites()
        self.sites = sorted(
            [*self._units.values(), *self._groups.values(), *self._singles],
            key=lambda site: nodes[site.nodes[0]],
        )
        self.links = list(self._regions.links(self._units))
        self.variants = len(MARGINS) if any(unit.has_weights for unit in self._units) else 1
        offered = {node for site in self.sites for node in site.nodes}
        others = (
            node
            for node in nodes
            if node not in offered and any(v.dtype == DataType.FLOAT for v in node.outputs)
        )
        self.kept = {node: self.kept.get(node) or self._why_not(node) for node in others}
        self.layers = sum(site.layers for site in self.sites) + sum(map(_is_layer, self.kept))
        convolutions = [node for node in self.kept if is_op(node, "Conv")]
        if convolutions and (reason := self._why_no_regions):
            if not self.sites:
                raise InputError(f"--precision int{bits} has nothing to quantize in this model: {reason}")
            self.notes.append(f"The Convs stay in fp32: {reason}.")

    def apply(self, model: Model, selection: Selection, variant: int, rough: bool) -> Applied:
        owned: list[tuple[Node, Site]] = []
        units = {unit: selection[site.name] for unit, site in self._units.items() if site.name in selection}
        regions = RegionWriter(self._regions, units, MARGINS[variant], rough)

        def in_region(unit: Unit, patch: Patch, tensors: Mapping[str, Value]) -> Replacement:
            replacements, nodes = regions.rewrite(unit, patch, tensors)
            owned.extend((node, self._units[unit]) for node in nodes)
            return replacements

        def alone(
            site: Site, rewrite: Callable[[Patch], Replacement], patch: Patch, _: object
        ) -> Replacement:
            result = rewrite(patch)
            owned.extend((node, site) for node in patch.nodes if node.name == node.outputs[0].name)
            return result

        rewrites = {unit.name: partial(in_region, unit) for unit in units}
        for group, site in self._groups.items():
            if site.name in selection:
                writer = DenseWriter(group, selection[site.name], self._limit, rough)
                for nodes in (*group.layers, *zip(group.lookups)):
                    rewrites[name_of(nodes[-1].outputs[0])] = partial(
                        alone, site, partial(writer.rewrite, nodes[0])
                    )
        for site in (site for site in self._singles if site.name in selection):
            rewrites[site.name] = partial(
                alone, site, partial(weights_only.rewrite, form=selection[site.name], limit=self._limit)
            )
        left = rewrite_once(model, self._context, rewrites)
        refused = {
            site.name
            for site in self.sites
            if any(name_of(value) in left for node in site.nodes for value in node.outputs)
        }
        owners = {name: site.name for node, site in owned for name in (label(node), name_of(node.outputs[0]))}
        return Applied(owners, refused)

    def _find_sites(self) -> None:
        model, calibrator, blocks = self._model, self._calibrator, self._calibrator.blocklist.blocks
        units = [] if self._why_no_regions else find_units(model)
        units = [unit for unit in units if self._admits(unit.nodes, self._objection(unit))]
        self._regions = regions = Regions(
            units if any(unit.has_weights for unit in units) else [], self._limit
        )
        found = find_dense_groups(model, lambda node: blocks(node) or node in self._raw)
        groups = {group: products for group in found if (products := self._products(group))}
        observers = regions.observers + [
            each for group in groups if calibrator.has_samples for each in group.observers()
        ]
        if observers:
            calibrate(model, observers, calibrator)
        for group in groups:
            group.drop_hidden_observers()
        self._groups = {
            g: g.site(products, self._limit, calibrator.rough)
            for g, products in groups.items()
            if self._admits(g.nodes, g.objection)
        }
        taken = {node for group in groups for node in group.nodes}
        self._units = {
            unit: regions.site(unit)
            for unit in regions.units
            if taken.isdisjoint(unit.nodes) and self._admits(unit.nodes, regions.objection(unit))
        }
        for node in walk(model.graph):
            if node not in taken and not blocks(node) and weights_only.weight_inputs(node):
                is_safe = calibrator.has_samples and self._may_share_a_scale(
                    node, batch_axis=int(is_op(node, "LSTM"))
                )
                self._singles.append(
                    weights_only.site_of(
                        node, is_safe and weights_only.has_integer_kernel(node, self._context.target)
                    )
                )

    def _products(self, group: DenseGroup) -> list[Product]:
        """The forms that suit the group and the target, the fastest first."""
        if not group.layers:
            return [TABLE]
        target, has_samples = self._context.target, self._calibrator.has_samples
        has_blocks = has_matmul_nbits(target) or self._model.opset_imports.get("", 0) >= _BLOCKED_OPSET
        sizes = [size for size in _BLOCKS if has_blocks and group.width % size == 0]
        blocks = [Product("int8-blocks", block=sizes[0])] if sizes else []
        if self._bits == 4 and sizes:
            nibbles = [
                Product(f"int4-blocks-{size}", block=size, bits=4)
                for size in sizes
                if size in (64, 32) or sizes == [16]
            ]
            return blocks if group.lookups else [*nibbles, *blocks] if has_samples else nibbles[-1:]
        if target.name == "cuda" or (self._is_language_model and not has_samples and blocks):
            return blocks
        rows = [Product("int8-rows", by_row=True)]
        if group.width % ROTATION == 0 and all(rank(x) and size_of(x, -1) for x in group.inputs):
            rows.append(Product("int8-rotated", by_row=True, rotated=True))
        if not has_samples:
            return rows[-1:]
        may_share = all(self._may_share_a_scale(nodes[0]) for nodes in group.layers)
        # Rotated rows of like length, as after a norm, suit one scale, which saves five nodes.
        shared = [Product("int8"), *[Product("int8-mixed", rotated=True)] * rows[-1].rotated]
        return [*shared * may_share, *rows, *blocks]

    def _may_share_a_scale(self, node: Node, batch_axis: int = 0) -> bool:
        """Whether one scale for the node's whole input leaves each row's answer independent of its batch."""
        return node not in self._unscaled or size_of(operand(node), batch_axis) == 1

    def _admits(self, nodes: Sequence[Node], objection: str) -> bool:
        self.kept |= dict.fromkeys(nodes, objection) if objection else {}
        return not objection

    def _objection(self, unit: Unit) -> str:
        if is_op(unit.nodes[0], "Resize", "Upsample") and "int8-resize" in self._context.options.skip:
            return "int8-resize is skipped"
        return next(filter(None, map(self._calibrator.blocklist.blocks, unit.nodes)), "")

    @property
    def _why_no_regions(self) -> str:
        if self._bits == 4:
            return "there is no 4-bit Conv, so use --precision int8"
        if self._context.target.name == "cuda":
            return "the CUDA provider has no 8-bit Conv"
        return (
            ""
            if self._calibrator.has_samples
            else "a Conv needs real inputs to calibrate on, so give --samples"
        )

    def _why_not(self, node: Node) -> str:
        if blocked := self._calibrator.blocklist.blocks(node):
            return blocked
        if is_op(node, "Conv") and self._why_no_regions:
            return self._why_no_regions
        if is_op(node, "ConvTranspose"):
            return "onnxruntime has no 8-bit ConvTranspose"
        if node in self._raw and _is_layer(node):
            return "without --samples, its input may be of any size"
        if is_op(node, "Conv") and not all(size_of(v, 1) for v in (operand(node), node.outputs[0])):
            return "the shapes do not show its number of channels"
        if _is_layer(node):
            return "its weights are not finite fp32 constants of a shape that the integer kernels take"
        return "it has no integer form here"


def _is_layer(node: Node) -> bool:
    has_weights = is_op(node, *LINEAR, "LSTM", "GRU", "RNN") and any(
        value.is_initializer() for value in operands(node)[:2]
    )
    return has_weights or bool(weights_only.weight_inputs(node))


def _opset(model: Model, options: Options) -> int:
    """Blocks of weights need a newer one, unless the target has onnxruntime's own operator for them."""
    wants_blocks = options.precision == "int4" or vocabulary_logits(model)
    return (
        _BLOCKED_OPSET if wants_blocks and not has_matmul_nbits(TARGETS[options.target]) else _PER_AXIS_OPSET
    )


INT8 = Pass(
    "int8",
    "precision",
    "Compute in 8-bit integers wherever that measures faster and the accuracy budget allows.",
    Rewriter([expose_tied_weights]),
    precisions=("int8",),
    lowering=partial(Quantizer, bits=8),
    opset=_opset,
)
INT4 = Pass(
    "int4",
    "precision",
    "Store dense layers in blocks of 4 bits, and in 8 bits where the accuracy budget needs it.",
    Rewriter([expose_tied_weights]),
    precisions=("int4",),
    lowering=partial(Quantizer, bits=4),
    opset=_opset,
)
