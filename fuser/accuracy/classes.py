"""Estimates a classifier's loss of top-1 accuracy, without labels and from few samples.

A *lead* is the margin between the top logit and a rival's. The winner flips where the error in its lead is
larger than the lead. With a density f of leads near zero and errors of mean size m, that happens in f * m / 2
of all rows. The original's own confidence says how often each of the two is right, so a flip at a lead l
costs about l / 2, and all flips f * m ** 2 / 5.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from fuser.accuracy.measures import TINY, Measure, Terms, log_softmax, ratio
from fuser.graph.queries import Array

_RIVALS = 3
_NEAR = 2.0
"""The width, in logits, of the kernel that estimates the density of leads near zero."""
_FURTHER_RIVALS = 1.4
"""How many more flips are counted on labelled photographs than the closest rival alone explains."""
_FLIPS_PER_LOSS = 3
"""As counted on labelled photographs, where a near tie is right more often than its confidence says."""
_SURE = 3.0
"""The lead from which a flip is no matter of chance, and is counted in full."""


def class_measures(output: str, answers: Iterable[Array], background: int | None = None) -> list[Measure]:
    """Measures for logits along the last axis. Agreement on the `background` class does not count."""
    near_ties, quality = np.sum([_difficulty(each, background) for each in answers], 0)
    density = near_ties / max(quality, 1)
    errors = Measure.of(output, _lead_errors)
    return [
        replace(errors, error=lambda *sums: _FURTHER_RIVALS * density * ratio(*sums) / 2 / _FLIPS_PER_LOSS),
        replace(errors, error=lambda *sums: density * ratio(*sums) ** 2 / 5, order=2),
        replace(Measure.of(output, partial(_sure_losses, background=background)), order=2),
    ]


def _difficulty(logits: Array, background: int | None) -> Terms:
    """The density of leads near zero, summed over the rows; and the number of rows that count."""
    leads = _leads(logits, _ranking(logits))[..., 0]
    return (2 * _closeness(leads, _NEAR) / _NEAR).sum(), int(np.sum(logits.argmax(-1) != background))


def _lead_errors(want: Array, got: Array) -> Terms:
    """The mean error of the leads, in which close ones weigh most."""
    ranking = _ranking(want)
    leads = _leads(want, ranking)
    weights = _closeness(leads, _NEAR) + TINY
    errors = np.minimum(np.abs(_leads(got, ranking) - leads), _SURE)  # `_sure_losses` counts the larger ones
    return (weights * errors).sum(), weights.sum()


def _sure_losses(want: Array, got: Array, background: int | None) -> Terms:
    logarithms = log_softmax(want)
    best, chosen = logarithms.max(-1), np.take_along_axis(logarithms, got.argmax(-1)[..., None], -1)[..., 0]
    losses = np.where(best - chosen > _SURE, np.exp(best) - np.exp(chosen), 0)
    return losses.sum(), max(np.exp(best)[want.argmax(-1) != background].sum(), losses.sum())


def _ranking(logits: Array) -> Array:
    """The winner of each row, and then its closest rivals."""
    count = min(1 + _RIVALS, logits.shape[-1])
    return np.argpartition(-logits, range(count), -1)[..., :count]


def _leads(logits: Array, ranking: Array) -> Array:
    ranked = np.take_along_axis(logits, ranking, -1).astype(np.float64)
    return np.asarray(ranked[..., :1] - ranked[..., 1:])


def _closeness(leads: Array, width: float) -> Array:
    """A kernel weight for each lead: the slope of a sigmoid, which is 1/4 at a tie and falls from there."""
    odds = np.exp(-np.abs(leads) / width)
    return np.asarray(odds / (1 + odds) ** 2)
