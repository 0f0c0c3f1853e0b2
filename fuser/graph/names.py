"""Names for new values."""

from collections import Counter

import onnx_ir as ir

from fuser.graph.meta import DECLARED_SHAPES, Key
from fuser.graph.queries import defined_values, graphs, name_of, walk

_MARK = "__"
_NAMES = Key["Names"]("names")


def stem_of(name: str) -> str:
    """The name of the original's value that a name derives from: `y` for `y__3`."""
    head, _, tail = name.rpartition(_MARK)
    return head if head and tail.isdigit() else name


class Names:
    """Hands out names that the model has never used.

    Verification pairs the tensors of two models by name, so a deleted value's name must not come back.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._issued: Counter[str] = Counter()

    @classmethod
    def of(cls, model: ir.Model) -> Names:
        if (names := _NAMES.get(model)) is None:
            _NAMES.set(model, names := cls())
            names.register(model)
        return names

    def register(self, model: ir.Model) -> None:
        """Learn the model's names, and rename values that share one across subgraphs."""
        scopes = list(graphs(model.graph))
        values = [value for graph in scopes for value in defined_values(graph)]
        self._taken.update(map(name_of, values), (node.name or "" for graph in scopes for node in graph))
        seen = set()
        for value in values:
            if value.name in seen:
                value.name = self.fresh(name_of(value))
            seen.add(value.name)

    def fresh(self, near: str) -> str:
        stem = stem_of(near)
        while True:
            self._issued[stem] += 1
            name = f"{stem}{_MARK}{self._issued[stem]}"
            if name not in self._taken:
                self._taken.add(name)
                return name

    def release(self, names: list[str]) -> None:
        """Take back the latest names, unused, so that a refused rewrite leaves no trace in the result."""
        self._taken.difference_update(names)
        for name in reversed(names):
            stem, _, number = name.rpartition(_MARK)
            self._issued[stem] = int(number) - 1

    def copy(self) -> Names:
        copy = Names()
        copy._taken, copy._issued = set(self._taken), self._issued.copy()
        return copy


def clone(model: ir.Model) -> ir.Model:
    """A copy to edit, which shares the weights and remembers the names."""
    copy = model.clone()
    copy.meta.update(model.meta)
    DECLARED_SHAPES.set(copy, None)  # they describe the file, not what passes make of it
    _NAMES.set(copy, Names.of(model).copy())
    return copy


def with_named_nodes(model: ir.Model) -> ir.Model:
    """A copy whose nodes all have different names, since onnxruntime knows a node by nothing else."""
    named, seen = clone(model), set()
    for node in walk(named.graph):
        name = node.name or "".join(map(name_of, node.outputs[:1]))
        node.name = name if name and name not in seen else Names.of(named).fresh(name)
        seen.add(node.name)
    return named
