"""The nodes that the user wants kept in fp32, and those allowed out of it."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

import onnx
import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.names import stem_of
from fuser.graph.queries import walk
from fuser.options import Options


class Blocklist:
    """Matches nodes against the options. A name that matches nothing is an InputError, as a likely typo."""

    def __init__(self, options: Options, original: ir.Model) -> None:
        is_empty = not (options.block_ops or options.allow_ops or options.block_nodes)
        nodes = [] if is_empty else list(walk(original.graph))
        schemas = [] if is_empty else onnx.defs.get_all_schemas()
        op_types = {schema.name for schema in schemas} | {node.op_type for node in nodes}
        self._blocked_ops = _matching("operator", options.block_ops, op_types)
        self._allowed_ops = _matching("operator", options.allow_ops, op_types)
        known = {name for node in nodes for name in _names(node)}
        added = {name for name in options.block_nodes if name not in known and stem_of(name) in known}
        named = _matching("node", options.block_nodes, known | added)
        # A rewrite may have replaced a named node. The new one computes the same output.
        aliases = (_names(node) for node in nodes if not named.isdisjoint(_names(node)))
        self._names = added.union(*aliases)

    def blocks(self, node: ir.Node) -> str:
        """Why the user wants the node in fp32, or nothing."""
        if node.op_type in self._blocked_ops:
            return "blocked by --block-ops"
        names = {spelling for name in _names(node) for spelling in (name, stem_of(name))}
        return "" if self._names.isdisjoint(names) else "blocked by --block-nodes"

    def allows(self, node: ir.Node) -> bool:
        """Whether the user lifted a pass's default block on this operator."""
        return node.op_type in self._allowed_ops


def _names(node: ir.Node) -> Iterator[str]:
    return filter(None, (node.name, *(value.name for value in node.outputs)))


def _matching(kind: str, patterns: Iterable[str], known: Collection[str]) -> set[str]:
    matched: set[str] = set()
    for pattern in patterns:
        # Exporters put brackets into names, which a glob would read as a set of characters.
        found = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
        if not found:
            raise InputError.unknown(kind, pattern, sorted(known))
        matched.update(found)
    return matched
