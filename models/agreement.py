"""How far two runs of a model give the same answers, from 0 to 1.

Each measure takes the expected and the actual run: for every sample, the list of the model's outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import TypeAlias

import numpy as np

from .feeds import Array

Run: TypeAlias = Sequence[Sequence[Array]]
Agreement: TypeAlias = Callable[[Run, Run], float]

MAP_THRESHOLD = 0.3
CTC_BLANK = 0


def paired(expected: Run, actual: Run, output: int = 0) -> Iterator[tuple[Array, Array]]:
    for wanted, got in zip(expected, actual, strict=True):
        yield wanted[output], got[output]


def paired_rows(expected: Run, actual: Run, output: int = 0) -> Iterator[tuple[Array, Array]]:
    for wanted, got in paired(expected, actual, output):
        yield from zip(wanted, got, strict=True)


def map_iou(expected: Run, actual: Run, *, output: int = 0, channel: int | slice = slice(None)) -> float:
    """Intersection over union of thresholded maps, pooled so that a nearly empty map can't dominate."""
    intersection = union = 0
    for pair in paired(expected, actual, output):
        wanted, got = (scores[..., channel] > MAP_THRESHOLD for scores in pair)
        intersection += int((wanted & got).sum())
        union += int((wanted | got).sum())
    return intersection / union if union else 1.0


def top1(expected: Run, actual: Run, *, output: int = 0) -> float:
    rows = paired_rows(expected, actual, output)
    # The argmax of NaNs is class 0, which would pass for an answer.
    return float(
        np.mean([np.isfinite(got).all() and wanted.argmax() == got.argmax() for wanted, got in rows])
    )


def ctc_decode(scores: Array) -> list[int]:
    return [int(label) for label, _ in groupby(scores.argmax(axis=-1)) if label != CTC_BLANK]


def text_similarity(expected: Run, actual: Run) -> float:
    matchers = (
        SequenceMatcher(a=ctc_decode(wanted), b=ctc_decode(got), autojunk=False)
        for wanted, got in paired_rows(expected, actual)
    )
    return float(np.mean([matcher.ratio() for matcher in matchers]))


def pooled_cosine(expected: Run, actual: Run) -> float:
    """Cosine of the embeddings averaged over tokens, none of which may be padding."""
    cosines = []
    for pair in paired_rows(expected, actual):
        wanted, got = (tokens.mean(axis=0, dtype=np.float64) for tokens in pair)
        norms = np.linalg.norm(wanted) * np.linalg.norm(got)
        cosines.append(wanted @ got / norms if 0 < norms < np.inf else 0.0)
    return float(np.mean(cosines))
