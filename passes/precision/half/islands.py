"""Layers, and the nodes around them. Half arithmetic is worth its Casts only around a layer."""

from collections.abc import Collection, Iterator, Sequence

from fuser import LINEAR, Node, is_constant, operands

from ...common.raw_inputs import reached
from .signatures import FLOAT

_LAYERS = {*LINEAR, "DeformConv", "Einsum", "LSTM", "GRU", "RNN", "PRelu", "Attention"} | {
    *("FusedGemm", "FusedMatMul", "MultiHeadAttention", "EmbedLayerNormalization")
}
_LARGE = 4096  # elements; an embedding of this size is worth halving


def sources(node: Node) -> Iterator[Node]:
    """The nodes that compute its float32 inputs."""
    return (source for value in operands(node) if value.type == FLOAT and (source := value.producer()))


def around_layers(nodes: Collection[Node]) -> set[Node]:
    """Those of the nodes that a path through the others joins to a weighted layer."""
    members = set(nodes)

    def neighbours(node: Node) -> set[Node]:
        users = (user for value in node.outputs if value.type == FLOAT for user in value.consumers())
        return members.intersection([*sources(node), *users])

    return reached(filter(is_weighted, nodes), neighbours)


def in_groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """Each weighted layer alone, and each run of other nodes together. They come in the graph's order."""
    position = {node: index for index, node in enumerate(nodes)}
    groups: list[list[Node]] = []
    runs: dict[Node, list[Node]] = {}
    for node in nodes:
        # Following only the latest input keeps a residual stream from becoming one run.
        latest = max(position.keys() & set(sources(node)), key=position.__getitem__, default=None)
        if is_weighted(node) or latest not in runs:
            groups.append(group := [])
        else:
            group = runs[latest]
        group.append(node)
        if not is_weighted(node):
            runs[node] = group
    return groups


def weight_count(node: Node) -> int:
    tables = (value.const_value for value in operands(node) if is_constant(value) and value.type == FLOAT)
    return sum(table.size for table in tables if table is not None)


def is_weighted(node: Node) -> bool:
    return node.op_type in _LAYERS or weight_count(node) >= (1 if node.op_type == "Gather" else _LARGE)
