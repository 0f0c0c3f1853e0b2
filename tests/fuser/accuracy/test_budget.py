"""The budget's metrics, on a model that returns its input and candidates that return given answers."""

from types import SimpleNamespace

import numpy as np
import pytest

from fuser import Options, files
from fuser.accuracy.budget import Budget
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.support import normal, parse


def budget_for(answers, body="y = Identity(x)", **options):
    shape = ",".join(map(str, answers[0].shape))
    eye = np.eye(answers[0].shape[-1], dtype=np.float32)
    model = files.load(parse(f"(float[{shape}] x) => (float[{shape}] y) {{ {body} }}", eye=eye))
    settings, runtime = Options(samples=[{"x": each} for each in answers], **options), Runtime(threads=1)
    return Budget(model, settings, runtime, Samples(model, settings, runtime), "int8"), model


def judged(answers, change, **options):
    budget, model = budget_for([each.astype(np.float32) for each in answers], **options)
    budget.load = lambda _: SimpleNamespace(run=lambda feeds, **_: {"y": change(feeds["x"].copy())})
    score = budget.judge(model, budget.all_samples)
    return budget.holds(score), score


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def noisy(size):
    return lambda x: x + size * normal(*x.shape, seed=int(abs(x).sum() * 1000))


def several(*shape, count=8):
    return [normal(*shape, seed=seed) for seed in range(count)]


@pytest.mark.parametrize(
    ("metric", "got", "error"),
    [
        ("max", [[1, 0], [0, 1.5]], 0.25),
        ("cosine", [[3, 0], [2, 0]], 0.5),
        ("top1", [[1, 2], [0, 9]], 0.5),
        ("iou", [[1, 1], [0, 1]], 1 / 3),
        (lambda want, got: float(got["y"].sum() - want["y"].sum()), [[1, 4], [0, 2]], 4),
    ],
)
def test_named_metrics(metric, got, error):
    _, score = judged([np.array([[1, 0], [0, 2]])], lambda _: np.float32(got), metric=metric)
    assert score.error == pytest.approx(error)


def test_scores_beside_boxes_are_judged_by_themselves():
    answers = [
        np.concatenate([300 + 100 * x[:, :4], 1 / (1 + np.exp(-x[:, 4:]))], 1) for x in several(1, 7, 50)
    ]
    assert not judged(answers, lambda y: y * (np.arange(7) < 4)[:, None])[0]
    assert not judged(answers, lambda y: y + 20 * (np.arange(7) < 4)[:, None])[0]
    assert judged(answers, lambda y: y * 1.002)[0]


def test_background_does_not_hide_a_lost_object():
    face = np.full((1, 40, 40), 0.001)
    face[0, :2, :2] = 0.9
    assert not judged([np.stack([1 - face, face], -1)], lambda y: y * 0 + [0.999, 0.001])[0]


def test_close_calls_count_before_any_winner_changes():
    sure = [softmax(np.array([[lead, 0.0]])) for lead in np.linspace(9, 12, 16)]
    close = [softmax(np.array([[lead, 0.0]])) for lead in np.linspace(0.4, 3, 16)]

    def shifted(y):
        return softmax(np.log(y) + np.array([0, 0.3]))

    assert judged(sure, shifted)[0]
    assert not judged(close, shifted)[0]


def test_logits_are_judged_by_their_winner_and_embeddings_by_direction():
    answers = [4 * each for each in several(16, 64)]
    assert judged(answers, noisy(0.3))[0]
    assert not judged(answers, noisy(0.3), body="y = MatMul(x, eye)")[0]
    assert not judged(answers, lambda y: y * 2)[0]


def test_an_offset_hides_no_error():
    assert not judged([5 + each for each in several(1, 3, 8, 8)], noisy(0.1))[0]


@pytest.mark.parametrize("change", [lambda y: y * np.nan, lambda y: y * np.inf, lambda y: y[:1]])
@pytest.mark.parametrize("metric", ["auto", "max", "cosine", "top1", "iou"])
def test_broken_answers_never_pass(metric, change):
    assert judged(several(2, 5), change, metric=metric)[1].error == np.inf


def test_held_out_samples_are_not_calibrated_on():
    budget, _ = budget_for(several(1, 2, count=32))
    assert sorted([*budget.calibration, *budget.held_out]) == list(range(32))
    assert "thin" not in " ".join(budget.notes)
    assert "thin" in " ".join(budget_for(several(1, 2, count=3))[0].notes)


def test_text_is_judged_as_it_reads():
    def spelled(steps):
        return softmax(12 * np.eye(12)[None, steps])

    answers = [spelled([0, 1, 0, 0, 2, 0, 3, 0, 0, 0])] * 4
    assert judged(answers, lambda _: spelled([0, 0, 1, 0, 2, 2, 0, 3, 0, 0]))[0]
    assert not judged(answers, lambda _: spelled([0, 1, 0, 0, 2, 0, 4, 0, 0, 0]))[0]
    assert not judged(answers, lambda _: spelled([0, 1, 0, 1, 2, 0, 3, 0, 0, 0]))[0]
