import numpy as np
import pytest

from models.agreement import map_iou, pooled_cosine, text_similarity, top1


def one_sample(values):
    return [[np.array(values, np.float32)]]


def test_iou_counts_pixels_above_the_threshold():
    assert map_iou(one_sample([0.9, 0.4, 0.1, 0]), one_sample([0.5, 0.2, 0.8, 0])) == pytest.approx(1 / 3)


def test_top1_counts_each_row_and_no_nan():
    assert top1(one_sample([[1, 0], [0, 1], [1, 0]]), one_sample([[3, 2], [1, 0], [np.nan] * 2])) == 1 / 3


def test_text_ignores_blanks_and_repeats():
    def spelled(*labels):
        return one_sample([np.eye(4)[list(labels)]])

    assert text_similarity(spelled(1, 1, 0, 2), spelled(0, 1, 2, 2)) == 1
    assert text_similarity(spelled(1, 1, 0, 2), spelled(1, 0, 3, 3)) == 0.5


def test_cosine_pools_over_tokens():
    assert pooled_cosine(one_sample([[[1, 0], [0, 1]]]), one_sample([[[2, 2], [1, 1]]])) == pytest.approx(1)
    assert pooled_cosine(one_sample([[[1, 0]]]), one_sample([[[np.nan, 0]]])) == 0
