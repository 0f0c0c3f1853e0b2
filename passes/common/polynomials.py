"""Reads a few nodes of scalar arithmetic as a polynomial, so that every spelling of a formula looks alike."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fuser import Node, Value, operands, producer, rank, scalar

from .numerics import keeps_digits

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Pow")
_DEEPEST = 7

type Polynomial = dict[tuple[int, ...], float]
"""The coefficient for each tuple of the variables' exponents."""


def expand(
    value: Value, variables: Sequence[Value], nodes: list[Node], depth: int = _DEEPEST
) -> Polynomial | None:
    """The value as a polynomial in the variables, if it is one. Adds the nodes that it spans to `nodes`."""
    one = (0,) * len(variables)
    if value in variables:
        return {tuple(int(value is each) for each in variables): 1.0}
    if (number := scalar(value)) is not None:
        return {one: number} if (rank(value) or 0) <= (rank(variables[0]) or 0) else None
    node = producer(value, *ARITHMETIC)
    if node is None or not depth:
        return None
    terms = []
    for each in operands(node):
        if (term := expand(each, variables, nodes, depth - 1)) is None:
            return None
        terms.append(term)
    nodes.append(node)
    left, right = terms[0], terms[-1]
    match node.op_type:
        case "Add" | "Sub":
            if not keeps_digits(left.get(one, 0), right.get(one, 0)):
                return None
            sign = 1 if node.op_type == "Add" else -1
            total = {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
            return {key: coefficient for key, coefficient in total.items() if coefficient}
        case "Neg":
            return _product(left, {one: -1.0})
        case "Mul":
            return _product(left, right)
        case "Div" if right.keys() == {one} and right[one]:
            return _product(left, {one: 1 / right[one]})
        case "Pow" if right in ({one: 2}, {one: 3}):
            square = _product(left, left)
            return square if right[one] == 2 else _product(square, left)
    return None


def is_near(found: float, wanted: float) -> bool:
    """Equal but for the rounding of a few float32 literals."""
    return math.isclose(found, wanted, rel_tol=2e-6)


def is_same(found: Polynomial, wanted: Polynomial) -> bool:
    return found.keys() == wanted.keys() and all(
        is_near(found[key], coefficient) for key, coefficient in wanted.items()
    )


def sources(value: Value, depth: int = _DEEPEST) -> list[Value]:
    """The value and all that it is computed from by arithmetic, nearest first, without scalar constants."""
    found, level = {value: None}, [value]
    for _ in range(depth):
        nodes = [node for each in level if (node := producer(each, *ARITHMETIC))]
        level = [
            each for node in nodes for each in operands(node) if each not in found and scalar(each) is None
        ]
        found.update(dict.fromkeys(level))
    return list(found)


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    product: Polynomial = defaultdict(float)
    for first, a in left.items():
        for second, b in right.items():
            product[tuple(map(sum, zip(first, second, strict=True)))] += a * b
    return dict(product)
