"""Finds the branches and loop bodies in which two models differ, and whether some inputs run them."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.editing import Builder
from fuser.graph.names import clone
from fuser.graph.operators import attribute_key
from fuser.graph.queries import constant, dims, is_op, label, name_of, operands, subgraphs, walk
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture, with_peaks


class Coverage:
    """The subgraphs that one model has and the other lacks, as long as no input has run them."""

    def __init__(self, original: ir.Model, candidate: ir.Model, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unrun: list[tuple[ir.Model, dict[str, str]]] = []
        if not any(_bodies(original)) and not any(_bodies(candidate)):
            return
        ours, theirs = (
            {body: _signature(body) for _, _, body in _bodies(each)} for each in (original, candidate)
        )
        self._watch(candidate, [each not in ours.values() for each in theirs.values()])
        # The candidate may have dropped a branch that only sizes could select, having proved it dead.
        kept = {name_of(value) for node, _, _ in _bodies(candidate) for value in node.outputs}
        self._watch(
            original,
            [
                ours[body] not in theirs.values()
                and reads_data(node.inputs[:2])
                and kept.isdisjoint(map(name_of, node.outputs))
                for node, _, body in _bodies(original)
            ],
        )

    @property
    def gap(self) -> str:
        """A sentence on a subgraph that has not run, or nothing."""
        places = [place for _, markers in self._unrun for place in markers.values()]
        more = f" (nor {len(places) - 1} more)" * (len(places) > 1)
        return f"no input ran {places[0]}{more}, in which the models differ" if places else ""

    def run(self, inputs: Iterable[Feeds]) -> None:
        watched = [
            (Capture(self._runtime, model, markers), markers) for model, markers in self._unrun if markers
        ]
        for feeds in inputs if watched else ():
            for capture, markers in watched:
                with suppress(RunError):  # the comparison has dealt with it
                    found = capture.run(feeds)
                    for name in [name for name in markers if np.any(found[name] > 0)]:
                        del markers[name]
            if not self.gap:
                return

    def _watch(self, model: ir.Model, differs: list[bool]) -> None:
        """Put a constant 1 into each differing subgraph, whose peak then tells whether it ran."""
        copy, places = clone(model), {}
        for (node, name, body), is_watched in zip(list(_bodies(copy)), differs, strict=True):
            if is_watched:
                builder = Builder(copy, node.outputs[0])
                marker = builder.op("Constant", value=ir.tensor(np.float32(1)))
                body.extend(builder.nodes)
                places[name_of(marker)] = f"the {name} of the {node.op_type} {label(node)!r}"
        copy, peaks = with_peaks(copy, places)
        self._unrun.append((copy, {peak: places[marker] for marker, peak in peaks.items()}))


def _bodies(model: ir.Model) -> Iterator[tuple[ir.Node, str, ir.Graph]]:
    for node in walk(model.graph):
        if is_op(node, "If", "Loop"):
            for name, attribute in node.attributes.items():
                if attribute.type == ir.AttributeType.GRAPH:
                    yield node, name, attribute.value


def _signature(body: ir.Graph) -> Hashable:
    """Equal for subgraphs that do the same with the same constants, whatever their values are called."""
    numbers: dict[ir.Value | None, Hashable] = {}

    def number(value: ir.Value | None) -> Hashable:
        if value not in numbers:
            array = constant(value)
            is_plain = array is not None and not array.dtype.hasobject
            digest = is_plain and hashlib.blake2b(np.ascontiguousarray(array).view(np.uint8).data).digest()
            numbers[value] = (value and dims(value), digest) if digest else value
        return numbers[value]

    steps: list[Hashable] = []
    canonical: dict[Hashable, int] = {}
    for node in walk(body):
        if is_op(node, "Identity"):
            numbers[node.outputs[0]] = number(node.inputs[0])
        elif not is_op(node, "Constant"):
            ends = tuple(
                canonical.setdefault(number(v), len(canonical)) for v in (*node.inputs, *node.outputs)
            )
            steps.append((node.op_identifier(), () if subgraphs(node) else attribute_key(node), ends))
    results = tuple(canonical.setdefault(number(value), len(canonical)) for value in body.outputs)
    return tuple(steps), results, tuple(key for key in canonical if isinstance(key, tuple))


def reads_data(values: Iterable[ir.Value | None]) -> bool:
    """Whether an input's numbers, and not only its shape, decide any of these values."""
    pending = [value for value in values if value is not None]
    seen = set(pending)
    while pending:
        if (value := pending.pop()).is_graph_input():
            return True
        if (source := value.producer()) is not None and not is_op(source, "Shape", "Size"):
            pending += (new := set(operands(source)) - seen)
            seen |= new
    return False
