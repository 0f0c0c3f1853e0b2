"""Decides which nodes must stay in fp32, and offers the others in groups."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

from fuser import (
    Calibrator,
    Context,
    DataType,
    Form,
    Lowering,
    Model,
    Node,
    Rewriter,
    RunError,
    Selection,
    Site,
    clone,
    walk,
)

from ...common.raw_inputs import reading_raw_inputs
from .conversion import convert, key_of
from .islands import around_layers, in_groups, is_weighted, weight_count
from .ranges import Ranges
from .rectifiers import spell_out_rectifier
from .sensitive import before_steps, sensitive_nodes
from .signatures import computes_floats, half_signature

_ANY_SIZE = "without --samples, its input may be of any size"


class Marking(Lowering):
    """The lowering to fp16 or bf16. Its sites are groups of the nodes that need not stay in fp32."""

    is_for_speed = False

    def __init__(self, model: Model, half: DataType, context: Context, calibrator: Calibrator) -> None:
        self._model, self._half, self._context, self._calibrator = model, half, context, calibrator
        self._nodes = [node for node in walk(model.graph) if computes_floats(node)]
        self._signatures = {
            node: found for node in self._nodes if (found := half_signature(node, half, context))
        }
        self.kept: dict[Node, str] = {}
        self.notes: list[str] = []
        self.layers = sum(map(is_weighted, self._nodes))
        self._guard()
        self.sites = [
            Site(
                key_of(group[0]),
                group,
                {"half": Form(saved_bytes=2 * sum(map(weight_count, group)))},
                sum(map(is_weighted, group)),
            )
            for group in in_groups(self._candidates)
        ]
        if not self.sites and _ANY_SIZE in self.kept.values():
            self.notes.append("its inputs may be too large for fp16, which only --samples can tell")
        if self.sites and context.target.is_cpu:
            self.notes.append(
                "fp16 saves space but will not be faster on x86, where onnxruntime computes it in fp32."
            )

    def apply(self, model: Model, selection: Selection, variant: int, rough: bool) -> Mapping[str, str]:
        nodes = [node for site in self.sites if site.name in selection for node in site.nodes]
        self._convert(model, nodes)
        return {}

    def _convert(self, model: Model, nodes: Iterable[Node]) -> Model:
        convert(
            model,
            {key_of(node): self._signatures[node] for node in nodes},
            self._half,
            self._context.options.convert_io,
        )
        Rewriter([spell_out_rectifier])(model, self._context)
        return model

    @property
    def _candidates(self) -> list[Node]:
        return [node for node in self._nodes if node not in self.kept]

    def _guard(self) -> None:
        ranges, runs = Ranges(self._half), True
        self._context.progress("observing the range of each tensor")
        try:
            ranges.observe(self._model, self._calibrator)
        except RunError:
            runs = False
            self.notes.append("The model does not run here, so only the default blocklist guards it.")
        self._keep_by_rule(ranges)
        self._keep_what_does_not_load()
        if runs:
            self._keep_what_moves_sizes()

    def _keep(self, reasons: Mapping[Node, str]) -> None:
        self.kept |= {node: reason for node, reason in reasons.items() if reason}
        isolated = set(self._candidates) - around_layers(self._candidates)
        self.kept |= {
            node: "no weighted layer next to it computes in half" for node in self._nodes if node in isolated
        }

    def _keep_by_rule(self, ranges: Ranges) -> None:
        blocklist, target = self._calibrator.blocklist, self._context.target
        sensitive = sensitive_nodes(self._model, ranges.fits, blocklist.allows)
        if (
            not self._calibrator.has_samples
            and self._half == DataType.FLOAT16
            and not self._context.options.convert_io
        ):
            sensitive |= dict.fromkeys(reading_raw_inputs(self._model, is_weighted), _ANY_SIZE)
        unsupported = f"the opset or --target {target.name} lacks it in {self._half.name.lower()}"

        def reason(node: Node) -> str:
            if found := blocklist.blocks(node) or sensitive.get(node):
                return found
            return ranges.objection(node, self._signatures[node]) if node in self._signatures else unsupported

        self._keep({node: reason(node) for node in self._nodes})

    def _keep_what_does_not_load(self) -> None:
        """Bisect for the nodes at which onnxruntime refuses a valid half graph, or crashes on it."""

        def fails(nodes: Sequence[Node]) -> bool:
            return not self._calibrator.loads(self._convert(clone(self._model), nodes))

        while (nodes := self._candidates) and fails(nodes) and not fails([]):
            count = bisect_left(range(len(nodes)), True, key=lambda count: fails(nodes[:count]))
            self._keep({nodes[count - 1]: "onnxruntime does not load it in half"})

    def _keep_what_moves_sizes(self) -> None:
        """Keep in fp32 all that leads to a rounded number, if half may change an output's size through it.

        Any layer before such a number fails now and then. The search would blame a few layers, and other
        inputs would show the rest.
        """
        upstream = before_steps(self._model)
        suspects = [node for node in self._candidates if node in upstream]
        if suspects and (
            not self._calibrator.has_samples
            or self._calibrator.breaks(self._convert(clone(self._model), suspects))
        ):
            self._keep(dict.fromkeys(suspects, "it leads to a rounded number that half could change"))
