"""Decodes what detectors output, and compares their boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .agreement import Run
from .feeds import Array

type Candidates = tuple[Array, Array]
"""For one image: each anchor's left, top, right and bottom, and its score for every class."""

MATCH_IOU = 0.5


class Detection(NamedTuple):
    label: int
    box: Array

    def overlaps(self, other: Detection, threshold: float) -> bool:
        return self.label == other.label and iou(self.box, other.box) > threshold


def iou(first: Array, second: Array) -> float:
    start = np.maximum(first[:2], second[:2])
    end = np.minimum(first[2:], second[2:])
    shared = (end - start).clip(0).prod()
    union = np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - shared
    return float(shared / union) if union > 0 else 0.0


@dataclass(frozen=True)
class Detector:
    """Post-processing for a batch of one, with the thresholds of the model's own package."""

    decode: Callable[[Sequence[Array]], Candidates]
    confidence: float
    nms_iou: float

    def detect(self, outputs: Sequence[Array]) -> list[Detection]:
        """The most confident first."""
        boxes, scores = self.decode(outputs)
        best = scores.max(axis=1)
        found: list[Detection] = []
        for anchor in sorted(np.flatnonzero(best > self.confidence), key=lambda anchor: -best[anchor]):
            candidate = Detection(int(scores[anchor].argmax()), boxes[anchor])
            if not any(candidate.overlaps(other, self.nms_iou) for other in found):
                found.append(candidate)
        return found

    def f1(self, expected: Run, actual: Run) -> float:
        """Of the boxes matched one to one, pooled over all images."""
        matches = total = 0
        for pair in zip(expected, actual, strict=True):
            wanted, got = map(self.detect, pair)
            total += len(wanted) + len(got)
            for detection in got:
                matching = [i for i, other in enumerate(wanted) if detection.overlaps(other, MATCH_IOU)]
                if matching:
                    del wanted[matching[0]]
                    matches += 1
        return 2 * matches / total if total else 1.0


def corners(centres: Array, sizes: Array) -> Array:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def anchors(height: int, width: int, strides: Sequence[int]) -> tuple[Array, Array]:
    """The column and row of every cell of a feature pyramid, and its stride."""
    cells = np.array(
        [
            (x, y, step)
            for step in strides
            for y in range(-(-height // step))
            for x in range(-(-width // step))
        ]
    )
    return cells[:, :2], cells[:, 2:]


def yolov8(outputs: Sequence[Array]) -> Candidates:
    rows = outputs[0][0].T
    return corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:]


def yolox(outputs: Sequence[Array]) -> Candidates:
    """For 416 by 416 pixels."""
    rows, (cells, strides) = outputs[0][0], anchors(416, 416, (8, 16, 32))
    return corners((rows[:, :2] + cells) * strides, np.exp(rows[:, 2:4]) * strides), rows[:, 4:5] * rows[
        :, 5:
    ]


def picodet(outputs: Sequence[Array]) -> Candidates:
    """For 800 by 608 pixels. Each side of a box is a distribution over distances from the cell's centre."""
    scores, sides = (np.concatenate(levels, axis=1)[0] for levels in (outputs[:4], outputs[4:]))
    cells, strides = anchors(800, 608, (8, 16, 32, 64))
    odds = softmax(sides.reshape(len(sides), 4, -1), axis=-1)
    distances = odds @ np.arange(odds.shape[-1])
    return (np.tile(cells + 0.5, 2) + distances * (-1, -1, 1, 1)) * strides, scores


def ssd(outputs: Sequence[Array]) -> Candidates:
    """The model decodes its own boxes, and its first class is the background."""
    scores, boxes = outputs
    return boxes[0], scores[0, :, 1:]
