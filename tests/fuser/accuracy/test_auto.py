"""What `auto` takes an output for, and what it then lets pass."""

from types import SimpleNamespace

import numpy as np
import pytest

from fuser import Options, files
from fuser.accuracy.budget import Budget
from fuser.accuracy.detections import detection_measure
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.fuser.accuracy.test_budget import budget_for, judged, noisy, several, softmax
from tests.support import normal, parse


def taken_for(answers):
    note = next(budget_for([each.astype(np.float32) for each in answers])[0].notes)
    return note.removeprefix("The metric took y for ").removesuffix(".")


@pytest.mark.parametrize("shape", [(8, 64), (2, 4, 64), (1, 64, 3, 3)])
@pytest.mark.parametrize("decades", [1.5, 4])
def test_graded_columns_hide_no_wrong_one(shape, decades):
    def along(numbers):
        return numbers[:, None, None] if len(shape) == 4 else numbers

    answers = [each * along(np.logspace(1 - decades, 1, 64)) for each in several(*shape)]
    signs = along(np.where(np.arange(64) == 0, -1, 1))

    def rounded(y):
        return y.astype(np.float16).astype(np.float32)

    assert judged(answers, rounded)[0]
    assert not judged(answers, lambda y: rounded(y * signs))[0]


def test_a_common_noise_may_drown_the_small_columns_of_an_embedding():
    sizes = np.logspace(-1.7, 0, 64)
    sizes[20] = 1e-2
    assert judged([each * sizes for each in several(8, 64)], noisy(0.02))[0]
    assert not judged([each * np.logspace(-4, 0, 64) for each in several(8, 64)], noisy(0.002))[0]


def detections(scores):
    corners = 50.0 * np.arange(len(scores))[:, None] + [10.5, 12.5, 40.5, 45.5]
    return np.column_stack([corners, scores]).astype(np.float32)


def box_error(answers, change):
    measure = detection_measure([{"y": each} for each in answers])
    terms = [measure.terms({"y": each}, {"y": change(each.copy())}) for each in answers]
    return measure.error(*np.sum(terms, 0))


def moved(y):
    y[..., 0, :4] += 20
    return y


def test_boxes_before_suppression():
    answers = [detections([0.9, 0.8, 0.7, 0.499, *[0.01] * 12])[None]] * 2

    def scored(box, score):
        return lambda y: np.where((np.arange(16) == box)[:, None] & (np.arange(5) == 4), score, y)

    assert taken_for(answers) == "detections"
    assert box_error(answers, scored(3, 0.501)) < 0.001
    for change in (scored(0, 0.01), scored(9, 0.9), moved):
        assert box_error(answers, change) > 0.02


def test_boxes_after_suppression():
    answers = [detections([0.9, 0.8, 0.7, 0.301]), detections([0.95, 0.9, 0.302])]
    assert box_error(answers, lambda y: y[:-1]) < 0.001
    assert box_error(answers, lambda y: np.vstack([y, [500, 500, 540, 540, 0.303]])) < 0.001
    assert box_error(answers, lambda y: y[::-1]) < 1e-6
    for change in (lambda y: y[1:], lambda y: y[:0], moved):
        assert 0.02 < box_error(answers, change) < np.inf


def test_a_tagger_is_judged_by_position():
    def tagged(tags):
        return softmax(12 * np.eye(5)[None, tags])

    answers = [tagged([0, 1, 0, 0, 2, 0, 3, 0, 0, 0])] * 4
    assert taken_for(answers) == "a label for each position"
    assert not judged(answers, lambda y: np.roll(y, 1, 1))[0]


@pytest.mark.parametrize(("low", "width"), [(0.9, 0.09), (0.001, 0.05)])
def test_scores_that_cross_no_threshold_still_count(low, width):
    answers = [low + width / (1 + np.exp(-each)) for each in several(4, 6)]
    assert judged(answers, noisy(width / 1000))[0]
    assert not judged(answers, lambda y: y[::-1])[0]


@pytest.mark.parametrize("shape", [(4, 3), (8, 64), (1, 3, 8, 8)])
def test_an_offset_is_neither_forgiven_nor_a_cover(shape):
    assert not judged(several(*shape), lambda y: y + 0.5)[0]
    assert not judged([1000 + each for each in several(*shape)], noisy(0.5))[0]


def test_a_map_of_one_pixel_is_a_row_of_classes():
    answers = [softmax(3 * each)[..., None, None] for each in several(1, 10)]
    assert taken_for(answers) == "classes"
    assert not judged(answers, lambda y: np.roll(y, 1, 1))[0]


def test_the_summary_names_each_kind():
    assert taken_for(several(8, 64)) == "embeddings"
    assert taken_for(several(1, 3, 8, 8)) == "an image"
    assert taken_for(several(8, 3)) == "plain numbers"
    assert taken_for([1 / (1 + np.exp(-8 * each)) for each in several(1, 1, 8, 8)]) == "scores"


def test_a_language_model_is_judged_by_its_logits_and_not_its_cache():
    text = """(int64[1,4] ids, float[1,2,8] past_0) => (float[1,4,300] logits, float[1,6,8] present_0) {
        h = Gather(table, ids)  logits = MatMul(h, w)  present_0 = Concat<axis=1>(past_0, h) }"""
    model = files.load(parse(text, table=normal(300, 8), w=normal(8, 300, seed=1)))
    feeds = {"ids": np.array([[1, 2, 3, 4]]), "past_0": normal(1, 2, 8)}
    options, runtime = Options(samples=[feeds]), Runtime(threads=1)
    budget = Budget(model, options, runtime, Samples(model, options, runtime), "int8")
    logits = runtime.load(model).run(feeds)["logits"]

    def holds(found):
        session = SimpleNamespace(run=lambda *_, **__: {"logits": found, "present_0": np.zeros((1, 6, 8))})
        return budget.holds(budget.judge(model, load=lambda _: session))

    assert budget.metric == "kl" and holds(logits + 5) and not holds(logits / 2)


def test_a_picture_between_zero_and_one_keeps_its_highlights_and_shadows():
    answers = [1 / (1 + np.exp(-each)) for each in several(1, 3, 16, 16)]
    assert taken_for(answers) == "scores or an image"
    assert judged(answers, noisy(0.004))[0]
    assert not judged(answers, lambda y: y.clip(0, 0.65))[0]
    assert not judged(answers, lambda y: y * (y > 0.19))[0]


def test_a_class_beneath_an_objectness_counts():
    head = np.column_stack([detections([0.95] + [0.001] * 15), np.tile([0.8, 0.1], (16, 1))]).astype(
        np.float32
    )
    measure = detection_measure([{"y": head}])

    def error(got):
        return measure.error(*measure.terms({"y": head}, {"y": got}))

    swapped, background_swapped = head[:, [0, 1, 2, 3, 4, 6, 5]], head.copy()
    background_swapped[1:] = swapped[1:]
    assert error(swapped) > 0.2 and error(background_swapped) == 0


def test_background_hides_no_lost_object_in_a_map_of_labels():
    labels = np.zeros((1, 40, 40), np.float32)
    labels[0, :2, :2] = 3
    model = files.load(parse("(float[1, 40, 40] x) => (int64[1, 40, 40] y) { y = Cast<to=7>(x) }"))
    options, runtime = Options(samples=[{"x": labels}]), Runtime(threads=1)
    budget = Budget(model, options, runtime, Samples(model, options, runtime), "int8")
    assert budget.holds(budget.judge(model))
    budget.load = lambda _: SimpleNamespace(run=lambda feeds, **_: {"y": np.zeros((1, 40, 40), np.int64)})
    assert not budget.holds(budget.judge(model))


def test_a_hidden_state_with_an_outlying_channel_is_an_embedding_in_both_parts():
    sizes = np.float32([60] + [1] * 63)
    answers = [each * sizes for each in several(8, 64)]
    assert (
        taken_for(answers) == "embeddings" and judged(answers, lambda y: y * np.where(sizes > 1, 1.08, 1))[0]
    )
    assert not judged(answers, noisy(0.5))[0] and not judged(answers, lambda y: y * (sizes == 1))[0]
