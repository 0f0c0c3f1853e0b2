"""Makes the random operators of two models draw the same numbers, so that their answers can be compared."""

import zlib

import onnx_ir as ir

from fuser.graph.meta import SEED
from fuser.graph.names import clone
from fuser.graph.operators import is_random
from fuser.graph.queries import name_of, top_graphs, walk


def remember_seeds(model: ir.Model) -> None:
    """Give each random node the seed that it keeps when it is renamed or inlined. No file holds these."""
    for node in _random_nodes(model):
        SEED.set(node, _seed(node))


def has_random_nodes(model: ir.Model) -> bool:
    """Whether its answers depend on how often its session has run."""
    return bool(_random_nodes(model))


def seeded(model: ir.Model) -> ir.Model:
    """A temporary copy in which each random node is seeded, or the model itself if it has none.

    A node then draws the same sequence in any session, so two sessions agree for as long as they have run
    equally often.
    """
    return seed_in_place(clone(model)) if has_random_nodes(model) else model


def seed_in_place(model: ir.Model) -> ir.Model:
    """As `seeded`, for a model that is a temporary copy already."""
    for node in _random_nodes(model):
        make = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
        node.attributes["seed"] = make("seed", _seed(node))
    return model


def _random_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for body in top_graphs(model) for node in walk(body) if is_random(node)]


def _seed(node: ir.Node) -> int:
    return SEED.get(node) or zlib.crc32(name_of(node.outputs[0]).encode()) % 2**20
