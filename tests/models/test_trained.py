from dataclasses import replace

import numpy as np
import pytest

from models.agreement import absolute_error, top1
from models.feeds import SHARES, Draw
from models.sources import PackageFile
from models.trained import ZooModel

ITEMS = range(40)
CLASSIFIER = ZooModel(
    source=PackageFile("unused", file="", sha256=""),
    make_feed=lambda draw, scale: {"x": np.array(draw.take(ITEMS, round(scale)))},
    make_labels=lambda draw, scale: draw.take(ITEMS, round(scale)),
    agreement=top1,
    floor=0.75,
)


def answers(*labels):
    return [[np.eye(3)[list(labels)]]]


def test_seeds_share_out_the_data_without_repeats():
    series = [CLASSIFIER.labels(5, seed, scale=2) for seed in range(SHARES)]
    assert sorted(item for items in series for item in items) == list(ITEMS)


def test_a_series_starts_over_when_its_share_is_used_up():
    assert Draw(1, 10).take(ITEMS, 1) == Draw(1, 0).take(ITEMS, 1)


def test_labels_belong_to_the_feeds():
    assert [label for feed in CLASSIFIER.feeds(3, 1, 2) for label in feed["x"]] == CLASSIFIER.labels(3, 1, 2)


def test_answers_are_kept_down_to_the_floor():
    assert CLASSIFIER.kept(answers(0, 0, 0, 0), answers(0, 0, 0, 1))
    assert not CLASSIFIER.kept(answers(0, 0, 0, 0), answers(0, 0, 1, 1))


def test_labels_make_accuracy_count():
    runs = answers(0, 0, 0, 0), answers(0, 0, 0, 1)
    assert CLASSIFIER.kept(*runs, labels=[0, 0, 0, 2])
    assert not CLASSIFIER.kept(*runs, labels=[0, 0, 0, 0])


def test_a_divergence_has_a_ceiling_and_int4_its_own():
    model = replace(CLASSIFIER, agreement=absolute_error, floor=-np.inf, ceiling=0.1, int4_ceiling=0.7)
    assert not model.kept(answers(0), answers(1))
    assert model.kept(answers(0), answers(1), int4=True)


def test_no_criterion_is_not_a_pass():
    with pytest.raises(ValueError, match="no criterion"):
        replace(CLASSIFIER, floor=-np.inf).kept(answers(0), answers(0))
