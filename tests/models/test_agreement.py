import numpy as np
import pytest

from models.agreement import (
    absolute_error,
    accuracy,
    cosine,
    first_token_cosine,
    kl_divergence,
    log_odds_error,
    map_iou,
    next_tokens,
    pitch_agreement,
    pooled_cosine,
    psnr,
    snr,
    text_similarity,
    top1,
)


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


def test_cosine_takes_each_row_whole():
    assert cosine(one_sample([[[1], [0]], [[1], [0]]]), one_sample([[[3], [0]], [[0], [1]]])) == 0.5


def test_first_token_cosine_ignores_the_rest():
    assert first_token_cosine(one_sample([[[1, 0], [0, 1]]]), one_sample([[[2, 0], [9, 0]]])) == 1


def test_next_tokens_come_from_the_last_position():
    assert next_tokens(one_sample([[[1, 0], [0, 1]]]), one_sample([[[0, 1], [0, 1]]])) == 1


def test_accuracy_has_a_label_for_each_row():
    assert accuracy(one_sample([[1, 0], [0, 1]]) + one_sample([[np.nan, 0], [1, 0]]), [0, 1, 0, 1]) == 0.5


def test_text_may_come_time_first():
    wanted, got = (one_sample(np.eye(4)[labels][:, None]) for labels in ([1, 1, 0, 2], [0, 1, 2, 2]))
    assert text_similarity(wanted, got, time_first=True) == 1


def test_psnr_clips_to_the_range_of_pixels():
    assert psnr(one_sample([0.5, 0.5]), one_sample([0.51, 0.49])) == pytest.approx(40, abs=1e-3)
    assert psnr(one_sample([1, 0]), one_sample([2, -1])) == np.inf


def test_snr_is_relative_to_the_signal():
    assert snr(one_sample([10, -10]), one_sample([11, -9])) == pytest.approx(20)


def test_kl_divergence_is_per_token_and_ignores_a_shift():
    wanted, got = one_sample([[[0, 0], [1, 2]]]), one_sample([[[np.log(3), 0], [1001, 1002]]])
    assert kl_divergence(wanted, got) == pytest.approx(np.log(4 / 3) / 4)


def test_log_odds_tell_small_probabilities_apart():
    assert log_odds_error(one_sample([[1, 1e-4]]), one_sample([[1, 1e-3]])) == pytest.approx(np.log(10))


def test_pitch_counts_only_voiced_frames():
    wanted = [[np.array([100, 100, 100, 100]), np.array([1, 1, 1, 0])]]
    got = [[np.array([102, 106, 100, 900]), np.array([1, 1, 0, 0])]]
    assert pitch_agreement(wanted, got) == 1 / 3


@pytest.mark.parametrize(
    ("measure", "worst"),
    [
        (psnr, -np.inf),
        (snr, -np.inf),
        (cosine, 0),
        (next_tokens, 0),
        (kl_divergence, np.inf),
        (absolute_error, np.inf),
        (log_odds_error, np.inf),
    ],
)
def test_nan_is_the_worst_answer(measure, worst):
    assert measure(one_sample([[[0.9, 0.1]]]), one_sample([[[np.nan, 0.1]]])) == worst
