"""Judges a detector by its matched boxes, whether or not its graph ends in non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuser.accuracy.measures import SCORE_THRESHOLDS, TINY, Measure, Outputs, Terms, presence, ratio
from fuser.graph.queries import Array

_F1_PER_LOSS = 4
"""A tolerance of 0.01 allows a box F1 of 0.96: most of the boxes that change are unsure ones."""
_SAME_OBJECT = 0.5  # IoU
_MOST_CANDIDATES = 600
_FEWEST_ANCHORS = 8


class Detections(NamedTuple):
    """The boxes of one image, each with its score and class."""

    corners: Array
    scores: Array
    classes: Array


class _Columns(NamedTuple):
    """Some columns of an output, once it is laid out with a row for each box."""

    output: str
    indices: list[int]


@dataclass(frozen=True)
class _Layout:
    axes: dict[str, int]
    """For each output, the axis that counts the boxes."""
    box: _Columns
    is_centred: bool
    """Whether a box is its centre and size, or else two corners."""
    scores: list[_Columns]
    labels: list[_Columns]
    has_objectness: bool
    """Whether the first score says that there is an object, and the others only which."""

    def read(self, outputs: Outputs, image: int) -> Detections:
        rows = {name: _rows(outputs[name], axis)[image] for name, axis in self.axes.items()}
        boxes = rows[self.box.output][:, self.box.indices].astype(np.float64)
        if self.is_centred:
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        scores = np.hstack([rows[name][:, at] for name, at in self.scores] or [np.ones((len(boxes), 1))])
        scores = scores[:, :1] * scores[:, 1:] if self.has_objectness else scores
        labels = np.column_stack([scores.argmax(1), *(rows[name][:, at] for name, at in self.labels)])
        return Detections(boxes, scores.max(1), labels)


def detection_measure(answers: Sequence[Outputs]) -> Measure | None:
    """The measure of the outputs that hold boxes with their scores and classes, if any do."""
    layouts = (_layout(answers, name, axis) for name in answers[0] for axis in (-2, -1))
    if (layout := next(filter(None, layouts), None)) is None:
        return None
    found = [layout.read(each, image) for each in answers for image in _images(each, layout)]
    lowest = min(float(each.scores.min(initial=1)) for each in found)
    # A box that barely passes the graph's own threshold counts as little as one at the user's.
    lowest = max(lowest, SCORE_THRESHOLDS[0]) if layout.scores else 0
    if not any(presence(each.scores, lowest).any() for each in found):
        return None

    def terms(want: Outputs, got: Outputs) -> Terms:
        if _images(want, layout) != _images(got, layout):
            return np.inf, 1
        wanted, found = (
            [_suppressed(layout.read(side, i), lowest) for i in _images(want, layout)] for side in (want, got)
        )
        return tuple(
            np.sum([_mismatch(a, b, lowest) for a, b in zip(wanted, found, strict=True)] or [(0, 0)], 0)
        )

    return Measure(tuple(layout.axes), terms, lambda *sums: ratio(*sums) / _F1_PER_LOSS)


def _images(outputs: Outputs, layout: _Layout) -> range:
    return range(len(_rows(outputs[layout.box.output], layout.axes[layout.box.output])))


def _rows(output: Array, axis: int) -> Array:
    """The output as [images, boxes, columns]. An `axis` of 0 stands for one without columns."""
    rows = output[..., None] if axis == 0 else np.moveaxis(output, axis, -2)
    return rows if rows.ndim == 3 else rows[None]


def _layout(answers: Sequence[Outputs], name: str, axis: int) -> _Layout | None:
    """The layout of boxes, scores and classes, if this output has a box in each row along the axis."""
    outputs = [each[name] for each in answers]
    if {each.ndim for each in outputs} not in ({2}, {3}) or outputs[0].dtype.kind != "f":
        return None
    counts = [_rows(each, axis).shape[:2] for each in outputs]
    axes, tables = {}, {}
    for other in answers[0]:
        fitting = (
            each
            for each in ([axis] if other == name else (-2, -1, 0))
            if _has_rows(answers, other, each, counts)
        )
        if (found := next(fitting, None)) is not None:
            axes[other] = found
            tables[other] = np.vstack([row for each in answers for row in _rows(each[other], found)])
    if name not in tables or not len(tables[name]) or tables[name].shape[1] < 4:
        return None
    start = next(
        (at for at in range(min(4, tables[name].shape[1] - 3)) if _are_boxes(tables[name], at)), None
    )
    if start is None:
        return None
    box, scores, labels = _Columns(name, list(range(start, start + 4))), [], []
    for other, table in tables.items():
        free = [at for at in range(table.shape[1]) if other != name or at not in box.indices]
        whole = [at for at in free if _is_whole(table[:, at]) and table[:, at].any()]
        rest = [at for at in free if at not in whole]
        if rest and not (table[:, rest].min() >= -1e-6 and table[:, rest].max() <= 1 + 1e-6):
            if other == name:
                return None
            del axes[other]
            continue
        # Of probabilities, the most common class is the background.
        if len(rest) > 1 and np.allclose(table[:, rest].sum(1), 1, atol=1e-2):
            rest.remove(rest[table[:, rest].mean(0).argmax()])
        scores += [_Columns(other, rest)] * bool(rest)
        labels += [_Columns(other, whole)] * bool(whole)
    is_filtered = len({count for _, count in counts}) > 1
    if not (is_filtered or (scores and counts[0][1] >= _FEWEST_ANCHORS)):
        return None
    boxes = tables[name][:, box.indices]
    is_centred = bool(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1)) < 0.99)
    has_objectness = bool(scores) and _has_objectness(
        np.hstack([tables[other][:, at] for other, at in scores])
    )
    return _Layout(axes, box, is_centred, scores, labels, has_objectness)


def _has_objectness(scores: Array) -> bool:
    """Whether the usual box, which is background, has a low first score and yet a likely class."""
    return bool(np.median(scores[:, 1:].max(1, initial=0)) > max(0.05, 10 * np.median(scores[:, 0])))


def _has_rows(answers: Sequence[Outputs], name: str, axis: int, counts: list[tuple[int, ...]]) -> bool:
    outputs = [each[name] for each in answers]
    if outputs[0].dtype.kind not in "fiu" or not all(each.ndim + (axis == 0) in (2, 3) for each in outputs):
        return False
    shapes = [_rows(each, axis).shape for each in outputs]
    return [shape[:2] for shape in shapes] == counts and len({shape[2] for shape in shapes}) == 1


def _are_boxes(table: Array, start: int) -> bool:
    """Whether four columns are two ordered corners, or a centre and a positive size in pixels."""
    first, second = table[:, start : start + 2], table[:, start + 2 : start + 4]
    if start < table.shape[1] - 4 and _is_whole(first[:, 0]) and first[:, 0].max() < first[:, 1].max() / 4:
        return False  # a class or an image's number comes first
    is_ordered = np.mean((second >= first).all(1)) >= 0.99 and (second > first).any(0).all()
    return bool(
        is_ordered
        or (second.min() >= 0 and min(*first.max(0), *second.max(0)) > 4 and np.mean(first >= 0) > 0.95)
    )


def _is_whole(column: Array) -> bool:
    return bool((column == np.rint(column)).all())


def _suppressed(found: Detections, lowest: float) -> Detections:
    """Non-maximum suppression. Boxes somewhat below the score threshold stay, so that they can match."""
    order = np.argsort(-found.scores, kind="stable")[:_MOST_CANDIDATES]
    order = order[found.scores[order] >= lowest / 2]
    overlaps, kept = _overlaps(*[Detections(*(each[order] for each in found))] * 2), list[int]()
    for index in range(len(order)):
        if not (overlaps[index, kept] > _SAME_OBJECT).any():
            kept.append(index)
    return Detections(*(each[order[kept]] for each in found))


def _mismatch(want: Detections, got: Detections, lowest: float) -> Terms:
    """The terms of one minus F1, averaged over the thresholds, and a little for each box that has moved."""
    wanted, found, overlaps = (
        presence(want.scores, lowest),
        presence(got.scores, lowest),
        _overlaps(want, got),
    )
    agreed = 0.0
    for row, weight in zip(overlaps, wanted, strict=True):
        if row.size and row[best := row.argmax()] > _SAME_OBJECT:
            agreed += 2 * min(weight, found[best]) * (1 - (1 - row[best]) ** 2)
            overlaps[:, best] = 0
    return max(wanted.sum() + found.sum() - agreed, 0), wanted.sum() + found.sum()


def _overlaps(a: Detections, b: Detections) -> Array:
    """The IoU of each pair of boxes of one class."""
    first, second = a.corners[:, None], b.corners[None]
    starts = np.maximum(first[..., :2], second[..., :2])
    ends = np.minimum(first[..., 2:], second[..., 2:])
    shared = (ends - starts).clip(0).prod(-1)
    areas = sum((each[..., 2:] - each[..., :2]).clip(0).prod(-1) for each in (first, second))
    overlaps = np.where((first == second).all(-1), 1, shared / (areas - shared + TINY))
    return np.asarray(overlaps * (a.classes[:, None] == b.classes[None]).all(-1))
