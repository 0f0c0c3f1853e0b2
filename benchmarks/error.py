"""The numerical error between two runs of a model."""

import math
from typing import Any

import numpy as np

from models.agreement import Run
from models.feeds import Array


def as_array(output: Any) -> Array:
    """ZipMap's sequence of maps becomes a matrix."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([[row[key] for key in sorted(row)] for row in output])
    return np.asarray(output)


def output_error(expected: list[Array], actual: list[Array]) -> float:
    """One output's largest error over its range, both across all samples."""
    if [array.shape for array in expected] != [array.shape for array in actual]:
        return math.inf
    wanted, got = (np.concatenate([array.ravel() for array in arrays]) for arrays in (expected, actual))
    if wanted.dtype.kind != "f":
        return 0.0 if np.array_equal(wanted, got) else math.inf
    finite = np.isfinite(wanted)
    if (
        not np.array_equal(wanted[~finite], got[~finite], equal_nan=True)
        or not np.isfinite(got[finite]).all()
    ):
        return math.inf
    if not finite.any():
        return 0.0
    wanted = wanted[finite].astype(np.float64)
    return float(np.abs(wanted - got[finite]).max() / (np.ptp(wanted) or abs(wanted[0]) or 1))


def largest_error(expected: Run, actual: Run) -> float:
    by_output = (zip(*run, strict=True) for run in (expected, actual))
    return max(
        output_error([*map(as_array, wanted)], [*map(as_array, got)])
        for wanted, got in zip(*by_output, strict=True)
    )
