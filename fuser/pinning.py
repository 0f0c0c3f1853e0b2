"""Makes the random operators of two models draw the same numbers, so that their answers can be compared."""

import zlib

import onnx_ir as ir

from fuser.graph import name_of, walk
from fuser.names import clone
from fuser.operators import is_random


def pin_randomness(model: ir.Model) -> ir.Model:
    """A temporary copy in which each random node is seeded by its output's name.

    A node then draws the same sequence in any session, so two sessions agree for as long as they have run
    equally often.
    """
    if not any(map(is_random, walk(model.graph))):
        return model
    pinned = clone(model)
    for node in filter(is_random, walk(pinned.graph)):
        seed = zlib.crc32(name_of(node.outputs[0]).encode()) % 2**20
        make = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
        node.attributes["seed"] = make("seed", seed)
    return pinned
