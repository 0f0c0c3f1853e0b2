"""Arithmetic on sizes that are not known yet, in which equal results get equal names.

A symbol stands for a length, so it is never negative. A polynomial in symbols is a symbol too, and may be.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache, reduce

from fuser.graph.queries import Dim

type Terms = dict[tuple[str, ...], int]
"""A polynomial: the coefficient of each sorted product of symbols."""

_LARGEST_POLYNOMIAL = 32  # terms and factors


class _Polynomial(str):
    terms: Terms


class _Broadcast(str):
    sizes: frozenset[str]


_SIGNED = "±"
"""Starts the name of a number that may be negative. numpy keeps a name where it drops a subclass of str."""


@lru_cache(maxsize=4096)
def derived(*recipe: object) -> str:
    """The symbol for a length that is a function of others: the same recipe gives the same symbol."""
    return "~" + hashlib.blake2b(repr(recipe).encode(), digest_size=8).hexdigest()


def add(*sizes: Dim) -> Dim:
    total: Terms = {}
    for size in sizes:
        for term, coefficient in _terms(size).items():
            total[term] = total.get(term, 0) + coefficient
    return _from_terms(total)


def subtract(a: Dim, b: Dim) -> Dim:
    return a - b if isinstance(a, int) and isinstance(b, int) else add(a, multiply(b, -1))


def multiply(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    total: Terms = defaultdict(int)
    for left, x in _terms(a).items():
        for right, y in _terms(b).items():
            total[tuple(sorted(left + right))] += x * y
    return _from_terms(total)


def product(sizes: Iterable[Dim]) -> Dim:
    """The product of sizes, as a number or a symbol."""
    one: Dim = 1
    return reduce(multiply, sizes, one)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, if b is a single product that divides every term of a."""
    if a == b != 0:
        return 1
    if len(divisor := _terms(b)) != 1:
        return None
    [(factors, scale)] = divisor.items()
    quotient: Terms = {}
    for term, coefficient in _terms(a).items():
        if coefficient % scale or Counter(factors) - Counter(term):
            return None
        quotient[tuple(sorted((Counter(term) - Counter(factors)).elements()))] = coefficient // scale
    return _from_terms(quotient)


def floor_divide(length: Dim, divisor: Dim) -> Dim:
    """Of two numbers that the caller knows not to be negative."""
    if isinstance(length, int) and isinstance(divisor, int) and divisor:
        return length // divisor
    exact = exact_quotient(length, divisor)
    return derived("quotient", length, divisor) if exact is None else exact


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b on every run."""
    difference = subtract(a, b)
    if isinstance(difference, int):
        return difference >= 0
    return all(
        coefficient > 0 and not any(factor.startswith(_SIGNED) for factor in term)
        for term, coefficient in _terms(difference).items()
    )


def is_length_too(number: Dim, length: Dim) -> bool:
    """Whether `length` >= 0 implies `number` >= 0, as 2n - 1 >= 0 implies n - 1 >= 0 for an integer n."""
    ours, theirs = _terms(number), _terms(length)
    variables = {*ours, *theirs} - {()}
    if len(variables) != 1:
        return False
    [variable] = variables
    slope, their_slope = ours.get(variable, 0), theirs.get(variable, 0)
    if slope <= 0 or their_slope <= 0:
        return False
    least = -(theirs.get((), 0) // their_slope)
    return slope * least + ours.get((), 0) >= 0


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b) or at_least(b, a):
        return a if at_least(a, b) else b
    name = derived("max", *sorted((a, b), key=str))
    return name if at_least(a, 0) or at_least(b, 0) else _SIGNED + name


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b) or at_least(b, a):
        return b if at_least(a, b) else a
    name = derived("min", *sorted((a, b), key=str))
    return name if at_least(a, 0) and at_least(b, 0) else _SIGNED + name


def broadcast(*sizes: Dim) -> Dim:
    stretched = {size for size in sizes if size != 1}
    static = [size for size in stretched if isinstance(size, int)]
    if static or len(stretched) < 2:
        return next(iter(static or stretched), 1)
    members = frozenset().union(*(s.sizes if isinstance(s, _Broadcast) else {str(s)} for s in stretched))
    symbol = _Broadcast(derived("broadcast", *sorted(members)))
    symbol.sizes = members if len(members) <= _LARGEST_POLYNOMIAL else frozenset({str(symbol)})
    return symbol


def broadcast_shapes(*shapes: tuple[Dim, ...]) -> tuple[Dim, ...]:
    """The shape of an elementwise result of these operands."""
    rank = max(map(len, shapes))
    return tuple(broadcast(*(s[axis] for s in shapes if len(s) >= -axis)) for axis in range(-rank, 0))


def _terms(size: Dim) -> Terms:
    if isinstance(size, int):
        return {(): size} if size else {}
    return size.terms if isinstance(size, _Polynomial) else {(size,): 1}


def _from_terms(terms: Terms) -> Dim:
    terms = {term: coefficient for term, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) == 1:
        [(term, coefficient)] = terms.items()
        if len(term) == 1 and coefficient == 1:
            return term[0]
    name = derived("sum", *sorted(terms.items()))
    if sum(1 + len(term) for term in terms) > _LARGEST_POLYNOMIAL or max(map(abs, terms.values())) >= 2**31:
        return _SIGNED + name
    symbol = _Polynomial(_SIGNED + name)
    symbol.terms = terms
    return symbol
