"""What `--target onnx` writes runs on an onnxruntime that is much older than the one that fuser needs."""

import os
import subprocess

import numpy as np
import pytest

import fuser
from models.samples import SAMPLES
from tests.packages import install
from tests.support import run

pytestmark = pytest.mark.old_runtime

VERSION = "1.20.0"
PYTHON = "3.11"  # that release has no build for the Python that fuser needs
RUN = """
import numpy, onnxruntime
outputs = onnxruntime.InferenceSession("model.onnx").run(None, dict(numpy.load("inputs.npz")))
numpy.savez("outputs.npz", *outputs)
print(onnxruntime.__version__)
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = install(
        f"onnxruntime=={VERSION}", "numpy", python=PYTHON, folder=tmp_path_factory.mktemp("runtime")
    )
    return {**os.environ, "PYTHONPATH": str(folder)}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.01), ("int8", 0.05)])
@pytest.mark.parametrize("name", ["pplcnet", "mobilefacenet", "db-neck", "transformer", "yolo", "kv-decoder"])
def test_it_answers_as_on_the_installed_one(name, precision, tolerance, environment, tmp_path):
    feeds = SAMPLES[name].feeds(2, scale=0.5)
    result = fuser.optimize(
        SAMPLES[name].build(), precision=precision, samples=feeds, tune=False, tolerance=1
    )
    result.save(tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **feeds[0])
    printed = subprocess.check_output(
        [f"python{PYTHON}", "-c", RUN], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == VERSION
    found = np.load(tmp_path / "outputs.npz").values()
    for want, got in zip(run(result.model, feeds[0], optimized=True), found, strict=True):
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)
