import numpy as np
import pytest

pytest.importorskip("scipy", reason="needs the zoo extra")

from models.boxes import Detector, picodet, ssd, yolov8, yolox

DETECTOR = Detector(ssd, confidence=0.5, nms_iou=0.45)
LEFT, NEAR_LEFT, RIGHT = (0, 0, 10, 10), (1, 0, 11, 10), (20, 0, 30, 10)


def image(*detections):
    """The outputs for detections of a box, a label and a score."""
    scores = np.array([np.eye(3)[1 + label] * score for _, label, score in detections])
    return [scores[None], np.array([[box for box, _, _ in detections]], float)]


def test_only_the_best_of_overlapping_boxes_of_a_class_remains():
    found = DETECTOR.detect(image((LEFT, 0, 0.8), (NEAR_LEFT, 0, 0.9), (LEFT, 1, 0.6), (RIGHT, 0, 0.4)))
    assert [(label, tuple(box)) for label, box in found] == [(0, NEAR_LEFT), (1, LEFT)]


@pytest.mark.parametrize(
    ("detections", "f1"),
    [
        ([(NEAR_LEFT, 0, 0.6)], 1),
        ([(LEFT, 0, 0.9), (RIGHT, 0, 0.9)], 2 / 3),
        ([(LEFT, 1, 0.9)], 0),
        ([(RIGHT, 0, 0.9)], 0),
        ([(LEFT, 0, np.nan)], 0),
        ([((np.nan,) * 4, 0, 0.9)], 0),
    ],
)
def test_boxes_match_by_class_and_overlap(detections, f1):
    assert DETECTOR.f1([image((LEFT, 0, 0.9))], [image(*detections)]) == pytest.approx(f1)


def test_a_box_matches_only_once():
    twice = image((LEFT, 0, 0.9), (NEAR_LEFT, 0, 0.8))
    assert Detector(ssd, confidence=0.5, nms_iou=1).f1([image((LEFT, 0, 0.9))], [twice]) == 2 / 3


def test_yolov8_gives_centres_and_sizes():
    boxes, scores = yolov8([np.array([[[10], [20], [4], [6], [0.5]]])])
    assert (boxes.tolist(), scores.tolist()) == ([[8, 17, 12, 23]], [[0.5]])


def test_yolox_is_relative_to_its_cells():
    boxes, _ = yolox([np.zeros((1, 3549, 6))])
    assert boxes[[1, -1]].tolist() == [[4, -4, 12, 4], [368, 368, 400, 400]]


def test_picodet_takes_the_mean_distance():
    outputs = [np.zeros((1, cells, width)) for width in (10, 32) for cells in (7600, 1900, 475, 130)]
    assert picodet(outputs)[0][1].tolist() == [-16, -24, 40, 32]
