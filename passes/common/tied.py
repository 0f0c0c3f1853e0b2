"""Finds tied weights: an embedding table, and its transpose as the weights of the output layer."""

import numpy as np

from fuser import Value, constant, dims, is_constant, is_op, rank, require

_SMALLEST = 2**12  # elements; less is not worth a node


def transposes_of(table: Value) -> list[Value]:
    """The constants of its graph that hold a table a second time. Any other value has none."""
    if not (_is_large_matrix(table) and _is_looked_up(table)):
        return []
    return [each for each in _constants_beside(table) if _is_transpose(each, table)]


def is_copy_of_table(weights: Value) -> bool:
    """Whether the weights are among the transposes of some table."""
    tables = filter(_is_looked_up, _constants_beside(weights))
    return _is_large_matrix(weights) and any(_is_transpose(weights, table) for table in tables)


def _constants_beside(value: Value) -> list[Value]:
    return [] if value.graph is None else list(filter(_is_large_matrix, value.graph.initializers.values()))


def _is_large_matrix(value: Value) -> bool:
    return is_constant(value) and rank(value) == 2 and require(value.const_value).size >= _SMALLEST


def _is_looked_up(value: Value) -> bool:
    return any(is_op(node, "Gather") and index == 0 for node, index in value.uses())


def _is_transpose(weights: Value, table: Value) -> bool:
    fits = (weights.dtype, dims(weights)) == (table.dtype, require(dims(table))[::-1])
    if not fits or weights.is_graph_output() or _is_looked_up(weights):
        return False
    columns, rows = require(constant(weights)), require(constant(table))
    return all(
        map(np.array_equal, columns, rows.T, strict=True)
    )  # line by line, to stop at the first difference
