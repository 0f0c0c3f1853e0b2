import sys
from importlib import invalidate_caches

import numpy as np
import onnx
import onnxruntime
import pytest

import fuser
from fuser.rewriting.pass_manager import installed_passes
from tests.support import normal, ops, parse

PLUGIN = """
import fuser

@fuser.rule(fuser.Op("Abs", fuser.Op("Neg", "x")))
def absolute(patch, x):
    return patch.op("Abs", x)

PASSES = [fuser.rule_pass("abs-of-neg", "fuse", "Drop a Neg before an Abs.", [absolute])]
"""


def scaled_layer():
    return parse(
        "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, w)  y = Mul(a, s) }", w=normal(4, 4), s=2.0
    )


def test_the_callers_model_is_not_changed(tmp_path):
    model = scaled_layer()
    result = fuser.optimize(model, tune=False)
    result.save(tmp_path / "out.onnx")
    assert model == scaled_layer() and onnx.load(tmp_path / "out.onnx") == result.model
    assert ops(result.model) == ["MatMul"] and result.report.verification.verified


def test_samples_are_recorded_from_a_session():
    session, buffer = onnxruntime.InferenceSession(scaled_layer().SerializeToString()), normal(2, 4)
    with fuser.record_samples(session) as samples:
        (first,) = session.run(None, {"x": buffer})
        buffer *= 2
        (second,) = session.run(output_names=["y"], input_feed={"x": buffer})
    session.run(None, {"x": buffer})
    np.testing.assert_equal(samples, [{"x": normal(2, 4)}, {"x": buffer}])
    np.testing.assert_allclose(second, 2 * first)
    assert fuser.optimize(scaled_layer(), samples=samples, tune=False).report.inputs == "2 samples"


def test_no_passes_is_not_the_default_pipeline():
    assert ops(fuser.PassManager([]).run(scaled_layer(), tune=False).model) == ["MatMul", "Mul"]


@pytest.mark.parametrize("shape", ["x=3x4", ["x=3x4"], {"x": (3, 4)}, {"x": "3x4"}])
def test_spellings_of_a_shape(shape):
    result = fuser.optimize(scaled_layer(), shape=shape, fix_shape=True, tune=False, verify=False)
    assert fuser.inspect(result.model).inputs[0].shape == [3, 4]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precission": "int8"}, "did you mean 'precision'"),
        ({"threads": "2"}, "threads must be a whole number"),
        ({"verify": "no"}, "verify must be True or False"),
        ({"metric": 3}, "a name or a function"),
        ({"plan": 3}, "plan must be a path"),
        ({"passes": [len]}, "a pass is a name or a fuser.Pass"),
        ({"report": 3}, "report must be a path"),
    ],
)
def test_bad_options_raise_input_error(options, cause):
    with pytest.raises(fuser.InputError, match=cause):
        fuser.optimize(scaled_layer(), **options)


def test_a_model_of_another_kind_is_refused():
    with pytest.raises(fuser.InputError, match="not bytes"):
        fuser.optimize(scaled_layer().SerializeToString())


def test_an_installed_plugin_joins_the_pipeline(command, tmp_path, monkeypatch, request):
    metadata = tmp_path / "my_passes-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my-passes\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[fuser.passes]\nmine = my_passes:PASSES\n")
    (tmp_path / "my_passes.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    invalidate_caches()
    installed_passes.cache_clear()
    request.addfinalizer(installed_passes.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("my_passes"))
    model = parse("(float[N] x) => (float[N] y) { a = Neg(x)  y = Abs(a) }")
    result = fuser.optimize(model, tune=False)
    assert ops(result.model) == ["Abs"] and result.report.verification.verified
    assert ops(fuser.optimize(model, tune=False, skip="abs-of-neg").model) == ["Neg", "Abs"]
    assert "Drop a Neg before an Abs." in command("passes").out
