"""Models that take minutes or gigabytes."""

import shutil
import subprocess
import sys
import time

import numpy as np
import onnxruntime
import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

import fuser
from benchmarks.memory import GIB, SETTINGS, write_model
from models.breadth import BREADTH

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """Its path, a sample, and its answer."""
    folder = tmp_path_factory.mktemp("huge")
    path = write_model(folder, int(2.5 * GIB), 4096)
    feeds = dict(np.load(folder / "samples/0000.npz"))
    yield path, feeds, onnxruntime.InferenceSession(path).run(None, feeds)[0]
    shutil.rmtree(folder)


def optimize(source, destination, *flags):
    return [sys.executable, "-m", "fuser", "optimize", source, destination, *flags]


def error_of(path, feeds, want):
    return np.linalg.norm(onnxruntime.InferenceSession(path).run(None, feeds)[0] - want) / np.linalg.norm(
        want
    )


@pytest.mark.parametrize(("setting", "tolerance"), [("verified", 1e-4), ("fp16", 0.01), ("int8", 0.15)])
def test_over_2_gb(setting, tolerance, huge):
    source, feeds, want = huge
    result, flags = source.with_name("out.onnx"), [*SETTINGS[setting], "--strict"]
    subprocess.run(optimize(source, result, *flags, "--samples", source.with_name("samples")), check=True)
    assert "Mul" not in fuser.inspect(result).operators or setting == "int8"
    assert error_of(result, feeds, want) < tolerance


def test_a_kill_while_saving_in_place_leaves_a_whole_model(huge):
    source, feeds, want = huge
    path = shutil.copy(source, source.with_name("in-place.onnx"))
    with subprocess.Popen(optimize(path, path, *SETTINGS["unverified"])) as process:
        while process.poll() is None and sum(map(_size, source.parent.glob(".fuser-*"))) < GIB:
            time.sleep(0.01)
        process.kill()
    assert process.returncode < 0
    assert error_of(path, feeds, want) < 1e-4


def _size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize("name", BREADTH)
def test_models_of_other_families_and_exporters(name):
    if name.endswith(("dynamo", "torchscript")):
        pytest.importorskip("torch", reason="exporting needs torch, timm and transformers")
    original = BREADTH[name].path()
    result = fuser.optimize(original, tune=False, strict=True)
    assert result.report.verification.verified and not result.report.left_out
    assert fuser.inspect(result.model).inputs == fuser.inspect(original).inputs
