"""Ways to compare one output of two models on one sample.

Each gives a `Share`, so that samples of different sizes pool into one figure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fuser.graph.queries import Array

_TINY = 1e-30
_SCORE_THRESHOLDS = (0.2, 0.6)
_CLOSEST_CALLS = 3


class Share(NamedTuple):
    """`wrong` out of `total`."""

    wrong: float
    total: float = 1.0


@dataclass(frozen=True)
class Measure:
    """The error is `weight * pooled share ** exponent`."""

    compare: Callable[[Array, Array], Share]
    weight: float = 1.0
    exponent: float = 1.0
    worst_case: bool = False
    """Take the worst sample instead of the pool."""
    caution: float = 1.0
    """How far under the tolerance to aim, for a figure that chance moves on the user's own inputs."""
    quadratic: bool = False
    """Whether the error grows with the square of a disturbance, not in proportion to it."""
    advisory: bool = False
    """It steers the search, and the final check ignores it. With no `caution` it only ranks the nodes."""


def largest_error(want: Array, got: Array) -> Share:
    return Share(np.abs(want - got).max(initial=0), max(np.abs(want).max(initial=0), _TINY))


def mismatches(want: Array, got: Array) -> Share:
    return Share(_count(want != got), want.size)


def cosine_distance(want: Array, got: Array) -> Share:
    """Of each row along the last axis."""
    want, got = (np.atleast_1d(each).astype(np.float64) for each in (want, got))
    norms = np.linalg.norm(want, axis=-1) * np.linalg.norm(got, axis=-1)
    cosines = np.where(norms > 0, (want * got).sum(-1) / np.maximum(norms, _TINY), (want == got).all(-1))
    return Share(max((1 - cosines).sum(), 0), cosines.size)


def row_distance(want: Array, got: Array) -> Share:
    """The cosine distance where rows keep their length, and more where they don't."""
    errors, lengths = (np.square(each, dtype=np.float64).sum(-1) for each in (want - got, want))
    return Share((errors / np.maximum(2 * lengths, 0.01 * lengths.mean() + _TINY)).sum(), lengths.size)


def squared_error(want: Array, got: Array, centre: float) -> Share:
    """Over the spread around `centre`, so that a large common offset hides nothing."""
    error, spread, size = (np.square(x, dtype=np.float64).sum() for x in (want - got, want - centre, want))
    return Share(error, max(spread, 0.01 * size, _TINY))


def missed_overlap(want: Array, got: Array, threshold: float) -> Share:
    wanted, found = want > threshold, got > threshold
    return Share(_count(wanted ^ found), _count(wanted | found))


def missed_overlap_at_any_threshold(want: Array, got: Array, peak: float) -> Share:
    """`missed_overlap` averaged over the thresholds that people use, which makes it smooth."""
    low, high = (peak * each for each in _SCORE_THRESHOLDS)
    wanted, found = ((np.clip(each, low, high) - low) / (high - low) for each in (want, got))
    return Share(np.abs(wanted - found).sum(), np.maximum(wanted, found).sum())


def changed_winners(want: Array, got: Array) -> Share:
    return mismatches(np.atleast_1d(want).argmax(-1), np.atleast_1d(got).argmax(-1))


def changed_symbols(want: Array, got: Array, blank: int, magnified: float = 1.0) -> Share:
    """Of sequences with blanks, as in CTC, where a symbol that comes a step early or late reads the same.

    Errors that are `magnified` show on a few samples what real ones would show on many.
    """

    def text(scores: Array) -> list[int]:
        return [int(symbol) for symbol, _ in groupby(scores.argmax(-1)) if symbol != blank]

    if magnified != 1:
        got = magnified * _logarithm(got) - (magnified - 1) * _logarithm(want)
    matchers = [SequenceMatcher(None, text(a), text(b), False) for a, b in zip(want, got, strict=True)]
    return Share(sum(1 - each.ratio() for each in matchers) / magnified, len(matchers))


class Decisions:
    """Foresees how often the winning class changes, from fewer samples than counting would need.

    A winner changes where the error in its lead is larger than the lead. So pair every error seen with the
    whole distribution of leads, and not only with the one lead that it happened to meet.
    """

    def __init__(self, answers: list[Array], logarithmic: bool) -> None:
        self._logarithmic = logarithmic
        leads = [self._leads(each, *_contest(each)).ravel() for each in answers]
        ordered = np.sort(np.concatenate(leads))
        # The very closest calls are luck: draw a straight line from zero to the next one.
        first = max(min(_CLOSEST_CALLS, len(ordered)) - 1, 0)
        self._known_leads = np.append(0, ordered[first:])
        self._quantiles = np.append(0, np.arange(first, len(ordered)) + 1) / (len(ordered) + 1)

    def __call__(self, want: Array, got: Array) -> Share:
        winner, rival = _contest(want)
        errors = np.abs(self._leads(got, winner, rival) - self._leads(want, winner, rival))
        # Half of all errors favour the winner.
        expected = np.interp(errors, self._known_leads, self._quantiles, right=1).sum() / 2
        found = got.argmax(-1)
        upsets = _count((found != winner) & (found != rival))
        return Share(expected + upsets / 2, winner.size)

    def _leads(self, scores: Array, winner: Array, rival: Array) -> Array:
        pair = np.take_along_axis(scores, np.stack([winner, rival], -1), -1)
        if not self._logarithmic:
            pair = _logarithm(pair)
        leads: Array = pair[..., 0] - pair[..., 1]
        return leads


def _contest(scores: Array) -> tuple[Array, Array]:
    """Each row's winner and its closest rival."""
    winner, others = scores.argmax(-1), scores.copy()
    np.put_along_axis(others, winner[..., None], -np.inf, -1)
    return winner, others.argmax(-1)


def _logarithm(probabilities: Array) -> Array:
    logarithms: Array = np.log(np.maximum(probabilities, 1e-7))
    return logarithms


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))


def blank_class(answers: list[Array]) -> int | None:
    """The class that separates the symbols of a sequence, if the output has one."""
    if answers[0].ndim != 3:
        return None
    votes = np.bincount(np.concatenate([each.argmax(-1).ravel() for each in answers]))
    is_blank = 1 / 3 < votes.max() / votes.sum() < 1 and votes.argmax() in (0, answers[0].shape[-1] - 1)
    return int(votes.argmax()) if is_blank else None
