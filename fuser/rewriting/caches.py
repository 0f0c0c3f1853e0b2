"""What rule passes share for as long as the model does not change. Most of their turns change nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import onnx_ir as ir

from fuser.graph.queries import walk

_answers = ContextVar[dict[object, Any] | None]("answers", default=None)


class GraphCache:
    """A model's nodes by operator, and the `answers` of its recognisers."""

    def __init__(self, model: ir.Model) -> None:
        self.nodes = list(walk(model.graph))
        self.answers: dict[object, Any] = {}
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            self._positions[node.op_type].append(position)

    def of_types(self, op_types: Iterable[str]) -> list[ir.Node]:
        """The nodes of these operators, in the graph's order."""
        positions = [position for op_type in op_types for position in self._positions[op_type]]
        return [self.nodes[position] for position in sorted(positions)]


@contextmanager
def caching_in(answers: dict[object, Any] | None) -> Iterator[None]:
    """Let recognisers keep their answers there, or nowhere. The caller clears them at each edit."""
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)


def until_edited[Place, Found](recognise: Callable[[Place], Found]) -> Callable[[Place], Found]:
    """Cache a function of a node or a value while rules run, until the graph next changes."""

    @wraps(recognise)
    def cached(place: Place) -> Found:
        answers: dict[object, Found] | None = _answers.get()
        if answers is None:
            return recognise(place)
        if (key := (recognise, place)) not in answers:
            answers[key] = recognise(place)
        return answers[key]

    return cached
