"""Outputs land together, replace no input, and the exit code says whether they did."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import fuser
from tests.support import normal, op_counts, parse, session


def layer(size=8):
    text = f"(float[N, {size}] x) => (float[N, {size}] y) {{ i = Identity(x)  y = MatMul(i, w) }}"
    return parse(text, w=normal(size, size))


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "s/0.npz --samples s",
        "out.onnx --report w.json",
        "p.json --plan p.json",
        "out.onnx --plan p.json --report p.json",
        "r.json --report r.json",
    ],
)
def test_no_output_is_an_input(arguments, command):
    onnx.save(layer(64), "in.onnx", save_as_external_data=True, location="w.json")
    Path("s").mkdir()
    np.savez("s/0.npz", x=normal(1, 64))
    assert command("optimize", "in.onnx", "out.onnx", "--no-tune", "--report", "p.json").code == 0
    before = snapshot()
    code, _, err = command("optimize", "in.onnx", *arguments.split(), "--no-tune")
    assert (code, snapshot()) == (2, before) and "it holds" in err


@pytest.mark.parametrize("failing", ["out.onnx", "old.json", "new.html"])
def test_files_land_together_or_not_at_all(failing, command, monkeypatch):
    onnx.save(layer(), "in.onnx")
    for name in ("out.onnx", "old.json"):
        Path(name).write_text("old")
    before, replace, refused = snapshot(), os.replace, []

    def refusing_once(source, destination):
        if Path(destination).name == failing and not refused:
            refused.append(destination)
            raise PermissionError(13, "Permission denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", refusing_once)
    outcome = command(
        "optimize", "in.onnx", "out.onnx", "--no-tune", "--report", "old.json", "--report", "new.html"
    )
    assert (outcome.code, snapshot()) == (2, before)


def test_a_summary_that_cannot_be_printed_is_no_failure(tmp_path):
    onnx.save(layer(), path := tmp_path / "in.onnx")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "fuser", "optimize", path, path, "--no-tune"], stdout=full
        )
    assert (done.returncode, op_counts(onnx.load(path))) == (0, {"MatMul": 1})


def test_weights_that_change_before_saving_are_noticed(tmp_path):
    onnx.save(layer(1024), tmp_path / "in.onnx", save_as_external_data=True, location="w.data")
    result = fuser.optimize(tmp_path / "in.onnx", tune=False)
    (tmp_path / "w.data").write_bytes(b"next checkpoint")
    with pytest.raises(fuser.InputError, match="have changed"):
        result.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_edits_to_the_result_and_denotations_are_saved(precision, tmp_path):
    model = layer()
    model.graph.output[0].type.denotation = "TENSOR"
    result = fuser.optimize(model, tune=False, precision=precision)
    result.model.metadata_props.add(key="labels", value="cat,dog")
    result.save(tmp_path / "out.onnx", report=tmp_path / "r.json")
    assert onnx.load(tmp_path / "out.onnx") == result.model and (tmp_path / "r.json").exists()
    assert result.model.graph.output == model.graph.output


def test_ort_values_are_recorded_and_unused_objects_ignored(tmp_path):
    with fuser.record_samples(running := session(layer())) as samples:
        running.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(normal(1, 8))})
    np.savez(tmp_path / "s.npz", **samples[0], label=np.array([None], dtype=object))
    assert fuser.optimize(layer(), samples=tmp_path / "s.npz", tune=False).report.verification.verified


def damage(path, old, new):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new, 1))


def test_damaged_input_is_named(command):
    onnx.save(layer(), "in.onnx")
    np.save("s.npy", normal(1, 8))
    damage("s.npy", b"}", b" ")
    onnx.save(layer(64), "latin.onnx", save_as_external_data=True, location="cafQ")
    damage("latin.onnx", b"cafQ", b"caf\xe9")
    (untyped := layer()).graph.node[0].attribute.add(name="e", i=3)
    onnx.save(untyped, "untyped.onnx")
    command("optimize", "in.onnx", "o.onnx", "--no-tune", "--precision", "fp16", "--report", "p.json")
    plan = json.loads(Path("p.json").read_text())
    plan["decisions"]["float-to-half"]["chosen"]["forms"] = 3
    Path("p.json").write_text(json.dumps(plan))
    for line in ("in.onnx --samples s.npy", "latin.onnx", "untyped.onnx", "in.onnx --plan p.json"):
        code, _, err = command("optimize", *line.split(), "o.onnx", "--no-tune")
        assert code == 2 and (line.split()[-1] in err or "--plan" in err)
