"""Chooses the measures for a model's outputs: those of a named metric, or for `auto` by what each holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from fuser.accuracy import measures
from fuser.accuracy.classes import class_measures
from fuser.accuracy.columns import column_measures
from fuser.accuracy.detections import detection_measure
from fuser.accuracy.measures import SCORE_THRESHOLDS, TINY, Measure, Outputs, Terms
from fuser.graph.queries import Array, is_op, name_of, required_inputs
from fuser.graph.roles import may_be_logits, vocabulary_logits

_IOU_THRESHOLD = 0.5
_RANGE_GAP = 8
"""Slices of one tensor whose sizes are this many times apart hold different things."""
_LONGEST_MIXED_AXIS, _SHORTEST_EMBEDDING, _SMALLEST_ALPHABET = 2048, 32, 10
_MAP_WEIGHT = 0.4  # every pixel on an outline is a close call, so a tolerance of 0.01 allows an IoU of 0.975
_VALUE_WEIGHT, _PIXEL_WEIGHT = 0.2, 0.3  # a tolerance of 0.01 allows an error of 5% or 3% of the spread
_SHARE_OF_MIDTONES, _MIDTONE_WEIGHT = 1 / 3, 0.1
_FEWEST_FOR_A_SPREAD, _MOST_COLUMNS = 8, 8192
_TEXT_WEIGHT = 0.4  # most close calls only move a symbol by a step
_WIDEST_LOGITS = 10
"""Long rows that spread more than this, with no winner, were not trained through a softmax."""

type View = Callable[[Array], Array]
type Reading = tuple[str, list[Measure]]
"""What an output is taken for, in words, and its measures."""


@dataclass(frozen=True)
class _Output:
    """An output, or a view of one."""

    name: str
    few: list[Array]
    """Its numbers on a few samples, which tell what it holds."""
    stream: Callable[[], Iterable[Array]]
    """Its numbers on many."""

    def read(self, view: View, choose: Callable[[_Output], Reading]) -> Reading:
        """What `choose` makes of a view, with measures that take the whole output."""
        kind, found = choose(_Output(self.name, list(map(view, self.few)), lambda: map(view, self.stream())))
        return kind, [each.through(view) for each in found]


def readings(
    metric: str, model: ir.Model, few: Sequence[Outputs], stream: Callable[[], Iterable[Outputs]]
) -> list[Reading]:
    """How to judge the model. `few` and `stream` are the original's answers on a few samples and on many."""
    logits = vocabulary_logits(model)
    ignored: set[str] = set()
    found: list[Reading] = []
    if metric == "auto" and not logits and (boxes := detection_measure(few)):
        found.append(("detections", [boxes]))
        ignored = {*boxes.outputs, *(name for name, each in few[0].items() if _is_count(each))}
    for value in (value for value in model.graph.outputs if value.name in few[0].keys() - ignored):
        name = name_of(value)
        output = _Output(name, list(_finite(few, name)), partial(lambda name: _finite(stream(), name), name))
        if metric == "auto" and (background := _background(output.few)) is not None:
            missed = partial(measures.missed_foreground, background=background)
            found.append(("a map of labels", [Measure.of(name, missed, _MAP_WEIGHT)]))
        elif few[0][name].dtype.kind != "f":
            found.append(
                ("exact values", [replace(Measure.of(name, measures.mismatches), worst_case=metric == "max")])
            )
        elif metric != "auto" or value in logits or not output.few:
            found.append(_named("kl" if metric == "auto" and value in logits else metric, output))
        else:
            found.append(_suited_to(output, value, model))
    return found


def _finite(answers: Iterable[Outputs], name: str) -> Iterator[Array]:
    return (measures.finite_part(each[name]) for each in answers if each[name].size)


def _is_count(output: Array) -> bool:
    return output.dtype.kind in "iu" and output.size == len(np.atleast_1d(output))


def _background(answers: list[Array]) -> int | None:
    """The label that fills most of a map of integers, if they are such maps."""
    if not answers or any(each.dtype.kind not in "iub" or each.ndim < 3 for each in answers):
        return None
    labels, counts = np.unique(np.concatenate(answers, axis=None), return_counts=True)
    return int(labels[counts.argmax()]) if counts.max() > (1 - _MAP_WEIGHT) * counts.sum() else None


def _named(metric: str, output: _Output) -> Reading:
    name = output.name
    if metric in ("max", "auto") or not output.few:
        return "plain numbers", [replace(Measure.of(name, measures.largest_error), worst_case=True)]
    if metric == "cosine":
        return "embeddings", [replace(Measure.of(name, measures.cosine_distance), order=2)]
    if metric == "iou":
        return "a map", [Measure.of(name, partial(measures.missed_overlap, threshold=_IOU_THRESHOLD))]
    view: View = _logarithm if _sums_to_one(output.few, -1) else lambda logits: logits
    if metric == "kl":
        return "the logits of tokens", [
            replace(Measure.of(name, measures.kl_divergence), order=2).through(view)
        ]
    smooth = output.read(view, _as_classes)[1][:1] if _has_classes(output.few, -1) else []
    return "classes", [
        Measure.of(name, measures.changed_winners),
        *(replace(m, advisory=True) for m in smooth),
    ]


def _suited_to(output: _Output, value: ir.Value | None, model: ir.Model) -> Reading:
    """Guess the output's kind from its numbers. `value` is the graph's output, or None for a part of one."""
    few, rank = output.few, output.few[0].ndim
    if rank > 3 and all(each.ndim == rank and each[0].size in each.shape[1:] for each in few):  # one pixel
        return output.read(lambda x: x.reshape(len(x), -1), partial(_suited_to, value=value, model=model))
    reads_tokens = all(each.dtype and each.dtype.is_integer() for each in required_inputs(model.graph))
    classes = partial(_as_classes, may_be_text=not reads_tokens)
    for axis in (-1, 1) if rank > 2 else (-1,):
        if _has_classes(few, axis) and _sums_to_one(few, axis):
            last = partial(np.moveaxis, source=axis, destination=-1)
            return (
                output.read(last, _as_masks)
                if rank > 3
                else output.read(last, lambda moved: moved.read(_logarithm, classes))
            )
    if _are_scores(few):
        return _as_scores(output)
    if parts := _parts(few):
        small, large = (output.read(part, partial(_suited_to, value=None, model=model)) for part in parts)
        if small[0] == "embeddings":  # with a few outlying channels, as a transformer's hidden states have
            return "embeddings", small[1] + _as_embeddings(output)[1]
        return f"{small[0]} beside {large[0]}", small[1] + large[1]
    kind, found = _as_unbounded(output, value, classes)
    for axis in (-1, 1) if rank > 3 else (-1,):
        if _has_classes(few, axis) and few[0].shape[axis] <= _MOST_COLUMNS:
            alike = (x for x in output.stream() if _has_classes([few[0], x], axis))
            found = found + column_measures(output.name, alike, axis, _VALUE_WEIGHT)
    return kind, found


def _as_unbounded(output: _Output, value: ir.Value | None, classes: Callable[[_Output], Reading]) -> Reading:
    """Tell logits, embeddings and plain numbers apart."""
    few, rank = output.few, output.few[0].ndim
    is_embedding, embeddings = rank in (2, 3) and _are_embeddings(few), _as_embeddings(output)
    if value is not None and rank <= 3 and _has_classes(few, -1) and may_be_logits(value):
        if "logit" in output.name.lower() or is_op(value.producer(), "LogSoftmax") or _have_a_winner(few):
            return classes(output)
        if _are_decisive(few) and not (is_embedding and min(map(np.std, few)) > _WIDEST_LOGITS):
            other = embeddings if is_embedding else _as_numbers(output)
            return f"classes or {other[0]}", classes(output)[1] + other[1]
    return embeddings if is_embedding else _as_numbers(output)


def _as_embeddings(output: _Output) -> Reading:
    return "embeddings", [replace(Measure.of(output.name, measures.row_distance), order=2)]


def _as_classes(output: _Output, may_be_text: bool = False) -> Reading:
    winners = [row for each in output.few if each.ndim == 3 for row in each.argmax(-1)]
    votes = np.bincount(np.concatenate(winners)) if winners else np.ones(3)
    if not 1 / 3 < votes.max() / votes.sum() < 1:
        return "classes", class_measures(output.name, output.stream())
    background, count = int(votes.argmax()), output.few[0].shape[-1]
    repeats = sum(np.count_nonzero((row[1:] == row[:-1]) & (row[1:] != background)) for row in winners)
    is_spiky = repeats < (votes.sum() - votes.max()) / 2 and background in (0, count - 1)
    if not (may_be_text and is_spiky and count >= _SMALLEST_ALPHABET):
        return "a label for each position", class_measures(output.name, output.stream(), background)
    # The count of changed characters is coarse, so the estimated loss must hold too.
    text = Measure.of(output.name, partial(measures.changed_symbols, blank=background))
    foreseen = class_measures(output.name, output.stream(), background)[1]
    return "text with blanks", [
        text,
        replace(foreseen, error=lambda *sums: _TEXT_WEIGHT * foreseen.error(*sums)),
    ]


def _as_masks(output: _Output) -> Reading:
    """Judge a segmentation map by the scores of its foreground classes, since most pixels are background."""
    background = np.sum([each.reshape(-1, each.shape[-1]).sum(0) for each in output.few], 0).argmax()
    return output.read(partial(np.delete, obj=background, axis=-1), _as_scores)


def _as_scores(output: _Output) -> Reading:
    """Judge scores by their overlap after thresholding, or as plain numbers if they cross no threshold."""
    ends = np.array([(each.min(), each.max()) for each in output.stream()])
    low, peak = float(ends.min()), float(ends.max())
    if peak < SCORE_THRESHOLDS[0] or low > SCORE_THRESHOLDS[0] * peak:
        return _as_numbers(output)
    overlap = partial(measures.missed_overlap_at_any_threshold, peak=peak)
    found = [Measure.of(output.name, overlap, _MAP_WEIGHT)]
    if np.mean([np.mean(np.abs(each / peak - 0.5) < 0.3) for each in output.few]) < _SHARE_OF_MIDTONES:
        return "scores", found
    # In a picture or a depth map, what lies above or below all thresholds counts too.
    kind, numbers = _as_numbers(output, _MIDTONE_WEIGHT)
    return f"scores or {kind}", found + numbers


def _as_numbers(output: _Output, weight: float | None = None) -> Reading:
    """The RMS error over the spread, so that no offset hides anything. A table's columns are judged apart."""
    first = output.few[0]
    is_table = first.ndim in (2, 3) and _has_classes(output.few, -1) and first.shape[-1] < _SHORTEST_EMBEDDING
    is_table &= sum(each[..., :1].size for each in output.few if each.ndim) >= _FEWEST_FOR_A_SPREAD
    is_image = first.ndim == 4 and min(first.shape[1], first.shape[3]) <= 4

    def columns(array: Array) -> Array:
        return array.reshape(-1, first.shape[-1] if is_table else 1).astype(np.float64)

    moments = (np.stack([x**0, x, x * x]).sum(1) for x in map(columns, output.stream()))
    count, total, squares = sum(moments, np.zeros((3, 1)))
    floor = 1e-9 if count[0] >= _FEWEST_FOR_A_SPREAD else 1e-2
    variances = np.maximum(squares / count - (total / count) ** 2, floor * squares / count + TINY)
    factor = weight or (_PIXEL_WEIGHT if is_image else _VALUE_WEIGHT)

    def errors(want: Array, got: Array) -> Terms:
        return len(columns(want)), *np.square(columns(want - got)).sum(0) / variances

    measure = replace(
        Measure.of(output.name, errors),
        error=lambda rows, *sums: factor * measures.ratio(max(sums), rows) ** 0.5,
    )
    return "an image" if is_image else "plain numbers", [measure]


def _logarithm(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, 1e-7)))


def _parts(answers: list[Array]) -> list[View]:
    """Views of the small and of the large slices of an output that mixes ranges, like scores and boxes."""
    for axis in reversed(range(answers[0].ndim)):
        if not _has_classes(answers, axis) or answers[0].shape[axis] > _LONGEST_MIXED_AXIS:
            continue
        slices = np.hstack([np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in answers])
        peaks = np.abs(slices).max(1)
        peaks[(slices.min(1) >= 0) & (peaks <= 1)] = 1  # the score of a class that was never seen is a score
        ordered = np.sort(peaks)
        gaps = ordered[1:] / ordered[:-1]
        is_score = (slices.min(1) >= 0) & (peaks == 1) & (slices.shape[1] > 64)
        if gaps.max() >= _RANGE_GAP and slices.shape[1] > 1:
            small = peaks <= ordered[gaps.argmax()]
            return [partial(np.compress, chosen, axis=axis) for chosen in (small, ~small)]
        if is_score.any() and slices.min() < 0 and len(peaks) - is_score.sum() == 4:  # a raw detector head
            return [partial(np.compress, chosen, axis=axis) for chosen in (is_score, ~is_score)]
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
    winning = [np.exp(measures.log_softmax(each).max(-1)).mean() for each in answers]
    return bool(np.mean(winning) > min(answers[0].shape[-1] ** -0.5, 0.6))


def _have_a_winner(answers: list[Array]) -> bool:
    """Whether rows are long, and one element stands out upwards as none does downwards."""
    rows = np.vstack([each.reshape(-1, each.shape[-1]) for each in answers])
    above, below = rows.max(1) - np.median(rows, 1), np.median(rows, 1) - rows.min(1)
    return (
        rows.shape[1] >= _SHORTEST_EMBEDDING
        and np.median(above / (below + TINY)) > 1.5
        and _are_decisive(answers)
    )
