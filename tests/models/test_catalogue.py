"""The catalogue's inputs mean something to its models. The slow tests need its exports and its data."""

import numpy as np
import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

from models.agreement import accuracy, kl_divergence
from models.catalogue import MODELS, SETS
from models.common import SMOLLM2, WHISPER
from models.feeds import Draw
from models.more import DETECTORS
from models.realistic.decoding import empty_cache
from models.realistic.originals import outputs
from models.realistic.tokens import load_tokenizer
from models.sources import FetchError

JUDGED = [name for group in ("common", "transformers", "more", "unseen") for name in SETS[group]]


def run(name, feeds):
    return [list(outputs(MODELS[name].source, feed).values())[:8] for feed in feeds]


def test_no_name_is_in_two_sets():
    assert len(MODELS) == sum(map(len, SETS.values()))


@pytest.mark.parametrize("folder", ["", "."])
def test_missing_photographs_are_explained(folder, monkeypatch):
    monkeypatch.setenv("FUSER_PHOTOS", folder)
    with pytest.raises(FetchError, match=r"FUSER_PHOTOS.*imagenet-sample-images"):
        MODELS["resnet50"].feeds(1)


@pytest.mark.slow
@pytest.mark.parametrize("name", JUDGED)
def test_the_answers_for_other_inputs_are_not_kept(name):
    model = MODELS[name]
    feeds = model.feeds(2 if name.endswith("-long") else 3)
    np.testing.assert_equal(model.feeds(1), feeds[:1])
    answers = run(name, feeds)
    assert model.kept(answers, answers, model.labels(len(feeds)))
    assert not model.kept(answers, answers[1:] + answers[:1])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.make_labels])
def test_classifiers_are_mostly_right(name):
    model = MODELS[name]
    assert accuracy(run(name, model.feeds(20)), model.labels(20)) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_find_something(name):
    assert sum(len(DETECTORS[name].detect(answer)) for answer in run(name, MODELS[name].feeds(6))) >= 6


@pytest.mark.slow
def test_a_cached_step_continues_its_prompt():
    whole = SMOLLM2.call(SMOLLM2.text(Draw(0, 0), 0.2), 0, empty_cache(SMOLLM2.source, 1))
    (logits, *_), step = run("smollm2", [whole, SMOLLM2.step_feed(Draw(0, 0), 0.2)])
    assert kl_divergence([[logits[:, -1:]]], [step]) < 1e-6


@pytest.mark.slow
def test_whisper_is_in_the_middle_of_its_transcript():
    end = load_tokenizer(WHISPER.export / "tokenizer.json").encode("<|endoftext|>").ids[-1]
    assert all(feed["input_ids"].item() < end for feed in MODELS["whisper-decoder"].feeds(4))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whisper-decoder", "t5-decoder"])
def test_usage_takes_both_branches(name):
    assert {feed["use_cache_branch"].item() for feed in MODELS[name].usage.feeds(2)} == {False, True}
