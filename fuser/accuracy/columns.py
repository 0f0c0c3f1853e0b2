"""Keeps the large columns of an output from hiding a small one that is wrong."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fuser.accuracy.measures import TINY, Measure, Terms
from fuser.graph.queries import Array

_FEWEST_ROWS = 8
_GRADED = 30
"""Columns whose quartiles of size are this many times apart are no embedding: each has its own scale."""
_MOSTLY_WRONG = 0.5
_STANDS_OUT = 10
"""An error of this many times the other columns' is no share of a common noise."""
_NEGLIGIBLE = 1e-6  # of the largest column


def column_measures(output: str, answers: Iterable[Array], axis: int, weight: float) -> list[Measure]:
    """`weight` times the worst RMS error over a column's size, among the columns that must hold alone."""

    def columns(array: Array) -> Array:
        return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]).astype(np.float64)

    moments = (np.stack([x**0, x != 0, x * x]).sum(1) for x in map(columns, answers))
    count, filled, squares = sum(moments, np.zeros((3, 1)))
    sizes = np.sqrt(squares / count)
    floor = _NEGLIGIBLE * sizes.max() + TINY
    dense = (filled > count / 2) & (sizes > floor)
    if count[0] < _FEWEST_ROWS or not dense.any():
        return []
    small, large = np.quantile(sizes[dense], (0.25, 0.75))
    graded = dense & (large >= _GRADED * small)

    def terms(want: Array, got: Array) -> Terms:
        return want.size // want.shape[axis], *np.square(columns(want - got)).sum(0)

    def error(rows: float, *sums: float) -> float:
        errors = np.sqrt(np.array(sums) / max(rows, 1))
        shares = errors / np.maximum(sizes, floor)
        lone = (shares > _MOSTLY_WRONG) & (errors > _STANDS_OUT * np.quantile(errors[dense], 0.75))
        return weight * float(shares.max(where=graded | lone, initial=0))

    def fitting_terms(want: Array, got: Array) -> Terms:
        """The answers that were studied may have had one width by chance."""
        fits = want.ndim > max(axis, 0) and want.shape[axis] == len(sizes)
        return terms(want, got) if fits else ()

    return [replace(Measure.of(output, fitting_terms), error=error)]
