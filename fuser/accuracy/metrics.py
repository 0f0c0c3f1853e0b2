"""Chooses the measures for an output: those of a named metric, or for `auto` those that suit its content."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.accuracy import measures
from fuser.accuracy.measures import Decisions, Measure
from fuser.graph.queries import Array, is_op, operands

_IOU_THRESHOLD = 0.5
_RANGE_GAP = 8
"""Slices of one tensor whose sizes are this many times apart hold different things."""
_LONGEST_MIXED_AXIS = 2048
_SHORTEST_EMBEDDING = 32
_LOWEST_PEAK = 0.05
_MAP_WEIGHT = 0.5  # every pixel on an outline is a close call, so a map may lose twice the tolerance
_MAP_CAUTION = 1.15  # one threshold loses more than the average of many
_VALUE_WEIGHT = 0.2  # a tolerance of 0.01 allows an error of 5% of the spread
_COUNTING_CAUTION = 1.6  # a few hundred inputs at an expected 0.6% rarely show over 1%
_PASSES_LOGITS_ON = ("Add", "Identity", "Reshape", "Flatten", "Squeeze", "Transpose", "Cast")
_MAKES_LOGITS = ("Gemm", "MatMul", "Conv", "GlobalAveragePool", "LogSoftmax")


def as_array(output: Any) -> Array:
    """Any output as one array, with floats as float32 or wider."""
    if isinstance(output, Mapping):
        output = list(output.values())
    elif isinstance(output, list) and output:
        parts = [as_array(each) for each in output]
        rows = isinstance(output[0], Mapping)
        output = np.stack(parts) if rows else np.concatenate([each.ravel() for each in parts])
    array = np.asarray([] if output is None else output)
    return array.astype(np.float32) if "float" in array.dtype.name and array.itemsize < 4 else array


def measures_for(metric: str, output: ir.Value, answers: list[Array]) -> list[Measure]:
    """`answers` are the original's values of this output on some samples."""
    if answers[0].dtype.kind != "f":
        return [Measure(measures.mismatches, worst_case=metric == "max")]
    answers = [np.nan_to_num(each, posinf=0, neginf=0) for each in answers if each.size]
    if metric == "max" or not answers:
        return [Measure(measures.largest_error, worst_case=True)]
    if metric == "auto":
        return _suited_to(answers, _may_be_logits(output))
    if metric == "cosine":
        return [Measure(measures.cosine_distance, quadratic=True)]
    if metric == "iou":
        return [Measure(partial(measures.missed_overlap, threshold=_IOU_THRESHOLD))]
    counted = Measure(measures.changed_winners)
    if not _has_classes(answers, -1):
        return [counted]
    return [counted, Measure(Decisions(answers, logarithmic=not _sums_to_one(answers, -1)), advisory=True)]


def _suited_to(answers: list[Array], may_be_logits: bool) -> list[Measure]:
    rank = answers[0].ndim
    for axis in (-1, 1) if rank > 2 else (-1,):
        if _has_classes(answers, axis) and _sums_to_one(answers, axis):
            return _through(partial(np.moveaxis, source=axis, destination=-1), answers, _for_probabilities)
    if _are_scores(answers):
        return [_for_scores(answers)]
    if parts := _parts(answers):
        suited = partial(_suited_to, may_be_logits=False)
        return [measure for part in parts for measure in _through(part, answers, suited)]
    logits = may_be_logits and rank <= 3 and _has_classes(answers, -1) and _are_decisive(answers)
    found = [Measure(Decisions(answers, logarithmic=True), caution=_COUNTING_CAUTION)] if logits else []
    if logits or (rank in (2, 3) and _are_embeddings(answers)):
        return [*found, Measure(measures.row_distance, quadratic=True)]
    centre = float(np.mean([each.mean() for each in answers]))
    return [Measure(partial(measures.squared_error, centre=centre), _VALUE_WEIGHT, exponent=0.5)]


def _for_probabilities(answers: list[Array]) -> list[Measure]:
    if answers[0].ndim <= 3:
        decisions = Measure(Decisions(answers, logarithmic=False), caution=_COUNTING_CAUTION)
        blank = measures.blank_class(answers)
        if blank is None:
            return [decisions]
        text = partial(measures.changed_symbols, blank=blank)
        foreseen = Measure(partial(text, magnified=2), caution=_COUNTING_CAUTION, advisory=True)
        return [Measure(text), foreseen, replace(decisions, caution=0, advisory=True)]
    # In a map most places are background, and agreeing on those is no merit.
    background = np.sum([each.reshape(-1, each.shape[-1]).sum(0) for each in answers], 0).argmax()
    return _through(partial(np.delete, obj=background, axis=-1), answers, lambda rest: [_for_scores(rest)])


def _for_scores(answers: list[Array]) -> Measure:
    peak = max(_LOWEST_PEAK, *(float(each.max()) for each in answers))
    return Measure(
        partial(measures.missed_overlap_at_any_threshold, peak=peak), _MAP_WEIGHT, caution=_MAP_CAUTION
    )


def _through(
    view: Callable[[Array], Array], answers: list[Array], choose: Callable[[list[Array]], list[Measure]]
) -> list[Measure]:
    """The measures that `choose` picks for a view of the output, made to take the whole output."""

    def viewing(measure: Measure) -> Measure:
        return replace(measure, compare=lambda want, got: measure.compare(view(want), view(got)))

    return [viewing(each) for each in choose([view(each) for each in answers])]


def _parts(answers: list[Array]) -> list[Callable[[Array], Array]]:
    """Views of the small and of the large slices of an output that mixes ranges, like scores and boxes."""
    for axis in reversed(range(answers[0].ndim)):
        if not _has_classes(answers, axis) or answers[0].shape[axis] > _LONGEST_MIXED_AXIS:
            continue
        slices = np.hstack([np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in answers])
        peaks = np.abs(slices).max(1)
        peaks[(slices.min(1) >= 0) & (peaks <= 1)] = 1  # the score of a class that was never seen is a score
        ordered = np.sort(peaks)
        gaps = ordered[1:] / ordered[:-1]
        if gaps.max() >= _RANGE_GAP:
            small = peaks <= ordered[gaps.argmax()]
            return [partial(np.compress, chosen, axis=axis) for chosen in (small, ~small)]
    return []


def _has_classes(answers: list[Array], axis: int) -> bool:
    """Whether the axis has one length, of two or more, in all samples."""
    if len({each.ndim for each in answers}) > 1 or not answers[0].ndim:
        return False
    return len({each.shape[axis] for each in answers}) == 1 and answers[0].shape[axis] > 1


def _are_scores(answers: list[Array]) -> bool:
    return all(each.min() >= -1e-6 and each.max() <= 1 + 1e-6 for each in answers)


def _sums_to_one(answers: list[Array], axis: int) -> bool:
    return _are_scores(answers) and all(np.allclose(each.sum(axis), 1, atol=1e-2) for each in answers)


def _are_embeddings(answers: list[Array]) -> bool:
    """Whether rows are long and unordered. In a waveform or in coordinates, neighbours are alike."""
    if not _has_classes(answers, -1) or answers[0].shape[-1] < _SHORTEST_EMBEDDING:
        return False
    steps = np.mean([np.square(np.diff(each)).mean() for each in answers])
    return bool(steps > np.mean([np.square(each).mean() for each in answers]))


def _are_decisive(answers: list[Array]) -> bool:
    """Whether a softmax of the rows would favour a few classes."""
    winning = [(1 / np.exp(each - each.max(-1, keepdims=True)).sum(-1)).mean() for each in answers]
    classes = answers[0].shape[-1]
    return bool(np.mean(winning) > min(classes**-0.5, 0.6))


def _may_be_logits(value: ir.Value) -> bool:
    node = value.producer()
    while node is not None and is_op(node, *_PASSES_LOGITS_ON):
        node = next((source for each in operands(node) if (source := each.producer())), None)
    return is_op(node, *_MAKES_LOGITS)
