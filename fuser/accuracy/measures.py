"""Ways to measure how far a candidate's outputs are from the original's.

Each gives some terms for one sample. Terms add up over the samples, and their sums give the error.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

from fuser.graph.queries import Array

TINY = 1e-30
SCORE_THRESHOLDS = (0.2, 0.6)
"""Between these, people set the threshold of a score."""
type Outputs = Mapping[str, Array]
type Terms = tuple[float, ...]
type Compare = Callable[[Array, Array], Terms]


def ratio(wrong: float, total: float) -> float:
    return wrong / total if total > 0 else np.inf if wrong else 0.0


def finite_part(array: Array) -> Array:
    """The array with zeros for NaN, and with its finite extremes, less or plus a margin, for infinities."""
    if array.dtype.kind != "f" or (finite := np.isfinite(array)).all():
        return array
    low, high = array.min(where=finite, initial=0), array.max(where=finite, initial=0)
    return np.asarray(np.nan_to_num(array, neginf=low - 20, posinf=high + 20))


@dataclass(frozen=True)
class Measure:
    """One error of some outputs, pooled over samples."""

    outputs: tuple[str, ...]
    terms: Callable[[Outputs, Outputs], Terms]
    error: Callable[..., float] = ratio
    """Takes the sum of each term."""
    order: int = 1
    """2 if the error grows with the square of a disturbance, and 1 if in proportion to it."""
    worst_case: bool = False
    """Take the worst sample instead of all together."""
    advisory: bool = False
    """It only ranks the nodes, for a metric that moves in steps."""

    @staticmethod
    def of(output: str, compare: Compare, weight: float = 1.0) -> Measure:
        """`weight` times the ratio of two terms of one output, whose shape must not change."""

        def terms(want: Outputs, got: Outputs) -> Terms:
            return compare(want[output], got[output])

        return Measure((output,), terms, lambda wrong, total: weight * ratio(wrong, total))

    def through(self, view: Callable[[Array], Array]) -> Measure:
        """The same measure of a view of its outputs."""

        def terms(want: Outputs, got: Outputs) -> Terms:
            return self.terms(*({name: view(side[name]) for name in self.outputs} for side in (want, got)))

        return replace(self, terms=terms)


def largest_error(want: Array, got: Array) -> Terms:
    return np.abs(want - got).max(initial=0), max(np.abs(want).max(initial=0), TINY)


def mismatches(want: Array, got: Array) -> Terms:
    return int(np.count_nonzero(want != got)), want.size


def missed_foreground(want: Array, got: Array, background: int) -> Terms:
    return int((want != got).sum()), int(((want != background) | (got != background)).sum())


def changed_winners(want: Array, got: Array) -> Terms:
    return mismatches(np.atleast_1d(want).argmax(-1), np.atleast_1d(got).argmax(-1))


def cosine_distance(want: Array, got: Array) -> Terms:
    """One minus the cosine similarity of each row along the last axis."""
    want, got = (np.atleast_1d(each).astype(np.float64) for each in (want, got))
    norms = np.linalg.norm(want, axis=-1) * np.linalg.norm(got, axis=-1)
    cosines = np.where(norms > 0, (want * got).sum(-1) / np.maximum(norms, TINY), (want == got).all(-1))
    return max((1 - cosines).sum(), 0), cosines.size


def row_distance(want: Array, got: Array) -> Terms:
    """Half the relative squared error of each row. Unlike the cosine distance, it sees a change of norm."""
    errors, lengths = (np.square(each, dtype=np.float64).sum(-1) for each in (want - got, want))
    return (errors / np.maximum(2 * lengths, 0.01 * lengths.mean() + TINY)).sum(), lengths.size


def kl_divergence(want: Array, got: Array) -> Terms:
    """The KL divergence of each row of logits along the last axis, in nats."""
    total, rows = 0.0, [each.reshape(-1, want.shape[-1]) for each in np.atleast_1d(want, got)]
    for start in range(0, len(rows[0]), 16):  # a vocabulary is wide
        wanted, found = (log_softmax(each[start : start + 16]) for each in rows)
        total += float((np.exp(wanted) * (wanted - found)).sum(dtype=np.float64))
    return max(total, 0), len(rows[0])


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def missed_overlap(want: Array, got: Array, threshold: float) -> Terms:
    wanted, found = want > threshold, got > threshold
    return int((wanted ^ found).sum()), int((wanted | found).sum())


def missed_overlap_at_any_threshold(want: Array, got: Array, peak: float) -> Terms:
    """`missed_overlap` averaged over the thresholds that people use, which makes it smooth."""
    wanted, found = (presence(each / peak) for each in (want, got))
    return np.abs(wanted - found).sum(), np.maximum(wanted, found).sum()


def presence(scores: Array, lowest: float = SCORE_THRESHOLDS[0]) -> Array:
    """The share of the usual thresholds, moved to start at `lowest`, that each score passes."""
    return np.asarray(np.clip((scores - lowest) / (SCORE_THRESHOLDS[1] - SCORE_THRESHOLDS[0]), 0, 1))


def changed_symbols(want: Array, got: Array, blank: int) -> Terms:
    """The share of symbols that differ after greedy CTC decoding, which ignores shifts in time."""

    def text(scores: Array) -> list[int]:
        return [int(symbol) for symbol, _ in groupby(scores.argmax(-1)) if symbol != blank]

    matchers = [SequenceMatcher(None, text(a), text(b), False) for a, b in zip(want, got, strict=True)]
    return sum(1 - each.ratio() for each in matchers), len(matchers)
