from pathlib import Path

import numpy as np
import onnx
import pytest

import fuser
from tests.packages import install
from tests.support import normal, ops, parse

pytestmark = pytest.mark.extensions


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The package's last wheels are for Python 3.13. Its operators load without importing it."""
    folder = install("onnxruntime-extensions", python="3.13", folder=tmp_path_factory.mktemp("extensions"))
    return str(next(folder.glob("onnxruntime_extensions/*.so")))


def with_custom_operator(output="positive"):
    model = parse(
        f"""(float[N, 64] x) => (float[N, 64] y) {{
            product = MatMul(x, w)
            scaled = Mul(product, gain)
            negative, positive = ai.onnx.contrib.NegPos(scaled)
            y = MatMul({output}, v)
        }}""",
        w=normal(64, 64, seed=1),
        v=normal(64, 64, seed=2),
        gain=normal(64),
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    return model


def test_without_its_library_a_model_is_not_verified_and_the_option_is_named():
    verification = fuser.optimize(with_custom_operator()).report.verification
    assert not verification.verified and "--custom-ops" in str(verification)


def test_with_its_library_a_model_is_verified_timed_and_profiled(library, command):
    onnx.save(with_custom_operator(), "in.onnx")
    outcome = command("optimize", "in.onnx", "out.onnx", "--strict", "--custom-ops", library)
    assert outcome.code == 0 and "Latency" in outcome.out
    assert ops(onnx.load("out.onnx")) == ["MatMul", "NegPos", "MatMul"]
    assert command("compare", "in.onnx", "out.onnx", "--no-time", "--custom-ops", library).code == 0
    assert "NegPos" in command("profile", "out.onnx", "--custom-ops", library).out


def test_a_difference_behind_a_custom_operator_is_found(library):
    found = fuser.compare(
        with_custom_operator(), with_custom_operator("negative"), custom_ops=library, timed=False
    )
    assert not found.same and found.outputs["y"].error > 1


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precisions_work_around_a_custom_operator(library, precision):
    samples = [{"x": normal(4, 64, seed=seed)} for seed in range(8)]
    options = {"precision": precision, "samples": samples, "tune": False, "strict": True}
    result = fuser.optimize(with_custom_operator(), custom_ops=[Path(library)], **options)
    assert "NegPos" in ops(result.model)
    assert result.report.after.bytes < 0.55 * result.report.before.bytes


@pytest.mark.parametrize(("name", "message"), [("gone.so", "no such file"), ("in.onnx", "cannot load it")])
def test_a_bad_library_is_named(command, name, message):
    onnx.save(with_custom_operator(), "in.onnx")
    outcome = command("optimize", "in.onnx", "out.onnx", "--custom-ops", name)
    assert outcome.code == 2 and f"--custom-ops {name}: " in outcome.err and message in outcome.err


def test_the_web_takes_no_library_and_is_not_told_to(library):
    with pytest.raises(fuser.InputError, match="--custom-ops cannot go with --target web"):
        fuser.optimize(with_custom_operator(), target="web", custom_ops=library)
    verification = fuser.optimize(with_custom_operator(), target="web").report.verification
    assert "NegPos" in verification.reason and "--custom-ops" not in verification.reason


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_text_lowers_the_layers_behind_a_custom_operator(library, command, precision):
    model = parse(
        """(string[N] x) => (float[N, 64] y) {
            ids = ai.onnx.contrib.StringToHashBucketFast(x, buckets)
            rows = Gather(table, ids)  a = MatMul(rows, w)  b = Relu(a)  y = MatMul(b, v)
        }""",
        buckets=np.array([16]),
        table=normal(16, 256),
        w=normal(256, 512),
        v=normal(512, 64),
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    Path("lines.txt").write_text("\n".join("abcdefgh"))
    options = {"precision": precision, "samples": "lines.txt", "tune": False, "strict": True}
    report = fuser.optimize(model, custom_ops=library, **options).report
    assert report.after.bytes < 0.55 * report.before.bytes
