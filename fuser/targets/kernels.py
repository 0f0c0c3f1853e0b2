"""Reads the tables of kernels that lie beside this file.

A line is one kernel: the operator, the versions of its schema, the type variables of its inputs and outputs,
and the types that each variable may take. scripts/kernel_tables.py writes them.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from onnx_ir import DataType

from fuser.graph.operators import find_schema

type Binding = Mapping[str, DataType]
"""A type for some of an operator's type variables."""


@dataclass(frozen=True)
class Kernel:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, frozenset[str]]

    def takes(self, binding: Binding) -> bool:
        return all(
            dtype.name.lower() in self.types[variable]
            for variable, dtype in binding.items()
            if variable in self.types
        )


@cache
def find_kernels(table: str, op_type: str, opset: int, domain: str = "") -> tuple[Kernel, ...]:
    """The kernels for the operator as this opset defines it."""
    schema = find_schema(op_type, min(opset, _newest_opset()), domain)
    version = str(schema.since_version if schema else 1)
    lines = _lines(table).get(f"{domain}.{op_type}".lstrip("."), [])
    return tuple(_parse(*rest) for versions, *rest in map(str.split, lines) if version in versions.split(","))


@cache
def _newest_opset() -> int:
    """A model in a later opset needs a later runtime, which is taken to have the same kernels."""
    lines = (line for found in _lines("cpu").values() for line in found)
    return max(int(line.partition(" ")[0].rpartition(",")[2]) for line in lines)


@cache
def _lines(table: str) -> dict[str, list[str]]:
    by_operator = defaultdict(list)
    for line in files("fuser.targets").joinpath(f"{table}.txt").read_text().splitlines()[1:]:
        name, _, rest = line.partition(" ")
        by_operator[name].append(rest)
    return by_operator


def _parse(signature: str, *constraints: str) -> Kernel:
    inputs, outputs = (tuple(side.split(",")) for side in signature.split(">"))
    pairs = (constraint.split("=") for constraint in constraints)
    return Kernel(inputs, outputs, {variable: frozenset(kinds.split(",")) for variable, kinds in pairs})
