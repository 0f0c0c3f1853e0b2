import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from models.samples import SAMPLES

each_sample = pytest.mark.parametrize("name", SAMPLES)


def run(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in feeds]


@each_sample
def test_sample_is_valid_and_repeatable(name):
    model = SAMPLES[name].build()
    onnx.checker.check_model(model, full_check=True)
    assert model == SAMPLES[name].build()
    np.testing.assert_equal(SAMPLES[name].feeds(1, 3), SAMPLES[name].feeds(2, 3)[:1])


@each_sample
@pytest.mark.parametrize("scale", [0.25, 1, 2])
def test_answers_depend_on_the_input(name, scale):
    sample = SAMPLES[name]
    first, second = run(sample.build(), sample.feeds(1, 0, scale) + sample.feeds(1, 1, scale))
    assert not np.array_equal(first[0], second[0])


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"prelu-training"}))
def test_activations_neither_vanish_nor_explode(name):
    model = SAMPLES[name].build()
    layers = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "MatMul")]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=layer) for layer in layers)
    for outputs in run(model, SAMPLES[name].feeds(4, 0)):
        assert all(0.05 < np.sqrt(np.square(output).mean()) < 20 for output in outputs)


def test_prelu_gradients_match_the_formula():
    sample = SAMPLES["prelu-training"]
    (feed,) = sample.feeds(1, 0)
    ((y, _, input_gradient, slope_gradient),) = run(sample.build(), [feed])
    x = feed["x"]
    dy = (y - feed["target"]) / x[0, 0].size
    np.testing.assert_allclose(input_gradient, dy * np.where(x > 0, 1, feed["slope"]), atol=1e-7)
    np.testing.assert_allclose(slope_gradient.ravel(), (dy * np.minimum(x, 0)).sum((0, 2, 3)), atol=1e-3)


def test_decoding_from_the_cache_matches_decoding_at_once():
    sample = SAMPLES["kv-decoder"]
    model, (feed,) = sample.build(), sample.feeds(1, 0)
    ids = feed["input_ids"]
    whole, start = run(model, [feed, feed | {"input_ids": ids[:, :-1]}])
    cache = dict(zip([value.name for value in model.graph.input[1:]], start[:-1], strict=True))
    (last,) = run(model, [cache | {"input_ids": ids[:, -1:]}])
    np.testing.assert_allclose(last[-1][:, 0], whole[-1][:, -1], atol=1e-4)


def test_command_writes_a_model_and_inputs_that_load_without_pickle(tmp_path):
    command = [sys.executable, "-m", "models", "build", "sklearn-pipeline", tmp_path / "out.onnx"]
    subprocess.run(
        [*command, "--samples", tmp_path, "--count", "2"], check=True, cwd=Path(__file__).parents[2]
    )
    feeds = [dict(np.load(path)) for path in tmp_path.glob("*.npz")]
    assert len(run(onnx.load(tmp_path / "out.onnx"), feeds)) == 2
