"""How far two runs of a model give the same answers: from 0 to 1, unless a measure names its unit.

Each measure takes the expected and the actual run: for every sample, the list of the model's outputs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

from .feeds import Array

type Run = Sequence[Sequence[Array]]
type Agreement = Callable[[Run, Run], float]

MAP_THRESHOLD = 0.3
CTC_BLANK = 0
VOICED = 0.5
QUARTER_TONE = 2 ** (1 / 24)


def paired(expected: Run, actual: Run, output: int = 0) -> Iterator[tuple[Array, Array]]:
    for wanted, got in zip(expected, actual, strict=True):
        yield wanted[output], got[output]


def paired_rows(expected: Run, actual: Run, output: int = 0) -> Iterator[tuple[Array, Array]]:
    for wanted, got in paired(expected, actual, output):
        yield from zip(wanted, got, strict=True)


def paired_tokens(expected: Run, actual: Run) -> Iterator[tuple[Array, Array]]:
    for wanted, got in paired_rows(expected, actual):
        yield from zip(wanted, got, strict=True)


def map_iou(expected: Run, actual: Run, *, output: int = 0, channel: int | slice = slice(None)) -> float:
    """Intersection over union of thresholded maps, pooled so that a nearly empty map can't dominate."""
    intersection = union = 0
    for pair in paired(expected, actual, output):
        wanted, got = (scores[..., channel] > MAP_THRESHOLD for scores in pair)
        intersection += int((wanted & got).sum())
        union += int((wanted | got).sum())
    return intersection / union if union else 1.0


def chooses(scores: Array, label: int | np.integer) -> bool:
    # The argmax of NaNs is class 0, which would pass for an answer.
    return bool(np.isfinite(scores).all() and scores.argmax() == label)


def same_choices(pairs: Iterable[tuple[Array, Array]]) -> float:
    return float(np.mean([chooses(got, wanted.argmax()) for wanted, got in pairs]))


def top1(expected: Run, actual: Run, *, output: int = 0) -> float:
    return same_choices(paired_rows(expected, actual, output))


def next_tokens(expected: Run, actual: Run) -> float:
    """The share of sequences that greedy decoding continues with the same token."""
    return same_choices((wanted[-1], got[-1]) for wanted, got in paired_rows(expected, actual))


def accuracy(run: Run, labels: Sequence[int]) -> float:
    """Top-1 accuracy against the true label of every row."""
    rows = (row for outputs in run for row in outputs[0])
    return float(np.mean([chooses(row, label) for row, label in zip(rows, labels, strict=True)]))


def ctc_decode(scores: Array) -> list[int]:
    return [int(label) for label, _ in groupby(scores.argmax(axis=-1)) if label != CTC_BLANK]


def text_similarity(expected: Run, actual: Run, *, time_first: bool = False) -> float:
    if time_first:
        expected, actual = ([[outputs[0].swapaxes(0, 1)] for outputs in run] for run in (expected, actual))
    matchers = (
        SequenceMatcher(a=ctc_decode(wanted), b=ctc_decode(got), autojunk=False)
        for wanted, got in paired_rows(expected, actual)
    )
    return float(np.mean([matcher.ratio() for matcher in matchers]))


def mean_cosine(pairs: Iterable[tuple[Array, Array]]) -> float:
    cosines = []
    for pair in pairs:
        wanted, got = (vector.ravel().astype(np.float64) for vector in pair)
        norms = np.linalg.norm(wanted) * np.linalg.norm(got)
        cosines.append(float(wanted @ got / norms) if 0 < norms < np.inf else 0.0)
    return float(np.mean(cosines))


def cosine(expected: Run, actual: Run, *, output: int = 0) -> float:
    """Cosine of each row of the batch as a whole."""
    return mean_cosine(paired_rows(expected, actual, output))


def pooled_cosine(expected: Run, actual: Run) -> float:
    """Cosine of the embeddings averaged over tokens, none of which may be padding."""
    return mean_cosine(
        (wanted.mean(axis=0), got.mean(axis=0)) for wanted, got in paired_rows(expected, actual)
    )


def first_token_cosine(expected: Run, actual: Run) -> float:
    return mean_cosine((wanted[0], got[0]) for wanted, got in paired_rows(expected, actual))


def psnr(expected: Run, actual: Run) -> float:
    """Peak signal to noise in dB, over all pixels of images that are clipped to between 0 and 1."""
    errors = [
        float(np.mean((wanted.clip(0, 1) - got.clip(0, 1)) ** 2)) for wanted, got in paired(expected, actual)
    ]
    return decibels(1, float(np.mean(errors)))


def decibels(signal: float, noise: float) -> float:
    if not np.isfinite(noise):
        return -np.inf
    return float(10 * np.log10(signal / noise)) if noise else np.inf


def kl_divergence(expected: Run, actual: Run) -> float:
    """In nats per token, at every position that has logits. Lower is better."""
    divergences = []
    for pair in paired_tokens(expected, actual):
        if not np.isfinite(pair[1]).all():
            return np.inf
        wanted, got = (log_softmax(logits) for logits in pair)
        divergences.append(np.exp(wanted) @ (wanted - got))
    return float(np.mean(divergences))


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def snr(expected: Run, actual: Run) -> float:
    """Signal to noise in dB, over all samples."""
    pairs = list(paired(expected, actual))
    return decibels(
        sum(float(np.sum(wanted**2)) for wanted, _ in pairs),
        sum(float(np.sum((wanted - got) ** 2)) for wanted, got in pairs),
    )


def mean_distance(pairs: Iterable[tuple[Array, Array]]) -> float:
    distance = float(np.mean([np.abs(wanted - got).mean() for wanted, got in pairs]))
    return np.inf if np.isnan(distance) else distance


def absolute_error(expected: Run, actual: Run) -> float:
    """The mean, in the output's own unit. Lower is better."""
    return mean_distance(paired(expected, actual))


def log_odds_error(expected: Run, actual: Run) -> float:
    """For two probabilities, of which the same one nearly always wins. Lower is better."""

    def log_odds(probabilities: Array) -> Array:
        return np.asarray(np.diff(np.log(probabilities.clip(1e-6))))

    return mean_distance((log_odds(wanted), log_odds(got)) for wanted, got in paired(expected, actual))


def pitch_agreement(expected: Run, actual: Run) -> float:
    """Of the frames that either run finds voiced, the share that both do, within a quarter tone."""
    same = voiced = 0
    for (wanted, wanted_confidence), (got, got_confidence) in zip(expected, actual, strict=True):
        first, second = wanted_confidence >= VOICED, got_confidence >= VOICED
        in_tune = np.maximum(wanted, got) < QUARTER_TONE * np.minimum(wanted, got)
        same += int((first & second & in_tune).sum())
        voiced += int((first | second).sum())
    return same / voiced if voiced else 1.0
