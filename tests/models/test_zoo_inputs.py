"""The zoo's inputs mean something to its models, or agreement on them would prove nothing."""

from difflib import SequenceMatcher

import numpy as np
import onnxruntime
import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

from models.agreement import MAP_THRESHOLD, ctc_decode
from models.realistic.documents import padded_line, render_line
from models.zoo import ZOO

pytestmark = pytest.mark.zoo


def load(name):
    return onnxruntime.InferenceSession(ZOO[name].path(), providers=["CPUExecutionProvider"])


def run(name, count, scale=1):
    session = load(name)
    return [session.run(None, feed) for feed in ZOO[name].feeds(count, 0, scale)]


@pytest.mark.parametrize("name", ZOO)
def test_inputs_are_seeded_and_distinct(name):
    feeds = ZOO[name].feeds(8, 0) + ZOO[name].feeds(8, 1)
    np.testing.assert_equal(ZOO[name].feeds(1, 0), feeds[:1])
    assert len({b"".join(array.tobytes() for array in feed.values()) for feed in feeds}) == len(feeds)


@pytest.mark.parametrize("name", [name for name, model in ZOO.items() if model.agreement])
def test_agreement_tells_samples_apart(name):
    outputs = run(name, 6, scale=0.5)
    assert ZOO[name].agreement(outputs, outputs) == pytest.approx(1)
    assert ZOO[name].agreement(outputs, outputs[::-1]) < 0.9


@pytest.mark.parametrize("name", ["ocr4-det", "ocr6-det"])
def test_detectors_find_text(name):
    assert all(0.03 < (text_map > MAP_THRESHOLD).mean() < 0.5 for (text_map,) in run(name, 2))


def test_pnet_finds_faces():
    assert all((scores[..., 1] > 0.9).sum() > 20 for _, scores in run("mtcnn-pnet", 4))


@pytest.mark.parametrize("name", ["ocr4-rec", "ocr6-rec"])
def test_recognizers_read_the_text(name):
    session, rng = load(name), np.random.default_rng(0)
    alphabet = ["", *session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
    for _ in range(4):
        line, text = render_line(rng, 320)
        (scores,) = session.run(None, {"x": padded_line(rng, line, 320)})
        read = "".join(alphabet[label] for label in ctc_decode(scores[0]))
        assert SequenceMatcher(a=text, b=read).ratio() > 0.85
