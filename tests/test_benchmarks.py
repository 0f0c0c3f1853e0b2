"""What the benchmarks reuse and share, and the decoder that they generate."""

import shutil

import numpy as np
import onnxruntime
import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

from benchmarks.results import result_of, stored_bytes
from benchmarks.selection import Subject, by_original
from fuser.files import load
from fuser.graph.roles import caches, vocabulary_logits
from models.catalogue import MODELS
from models.feeds import load_feeds
from models.llama import LAYERS, write_llama


def test_only_a_finished_result_of_the_same_settings_is_reused(tmp_path):
    original = tmp_path / "original.onnx"
    with pytest.raises(FileNotFoundError):
        result_of(shutil.copy, original, tmp_path, "copy, 1")
    original.write_text("old")
    first = result_of(shutil.copy, original, tmp_path, "copy, 1")
    original.write_text("new")
    assert result_of(shutil.copy, original, tmp_path, "copy, 1") == first
    assert result_of(shutil.copy, original, tmp_path, "copy, 2").path.read_text() == "new"
    assert first.path.read_text() == "old"


def test_a_size_counts_the_weights_but_no_other_model(tmp_path):
    for name, size in {"decoder.onnx": 1, "decoder.onnx_data": 20, "decoder_merged.onnx": 300}.items():
        (tmp_path / name).write_bytes(bytes(size))
    assert stored_bytes(tmp_path / "decoder.onnx") == 21


def test_cases_of_one_file_share_the_samples_of_its_first():
    names = ["smollm2-long", "distilbert-unpadded", "distilbert-dynamo", "smollm2-prompt"]
    groups = by_original([Subject(name, MODELS[name]) for name in names])
    assert {owner.name: [case.name for case in cases] for owner, cases in groups} == {
        "smollm2": ["smollm2-long", "smollm2-prompt"],
        "distilbert": ["distilbert-unpadded"],
        "distilbert-dynamo": ["distilbert-dynamo"],
    }


def test_the_generated_llama_is_a_language_model_that_runs_on_its_samples(tmp_path):
    path = write_llama(tmp_path, 64)
    model, session = load(path), onnxruntime.InferenceSession(path)
    assert len(caches(model)) == 2 * LAYERS and vocabulary_logits(model)
    answers = [session.run(["logits"], feed)[0] for feed in load_feeds(tmp_path / "samples")]
    assert {each.shape[1] for each in answers} == {1, 48}
    assert all(np.isfinite(each).all() for each in answers)
