import numpy as np
import onnx
import pytest

import fuser
from fuser import InputError
from tests.support import assert_same_answers, normal, ops, parse, run

FLATTEN = parse(
    """(float[N, 3, H] x) => (float[N, F] y, int64[3, K] where) {
        s = Shape<end = 1>(x)  to = Concat<axis = 0>(s, rest)  y = Reshape(x, to)  where = NonZero(x) }""",
    rest=[-1],
)


def optimize(model, **options):
    return fuser.optimize(model, tune=False, strict=True, threads=1, **options)


def shapes(infos):
    return [[d.dim_value or d.dim_param for d in info.type.tensor_type.shape.dim] for info in infos]


def with_overridable_weights():
    return parse(
        "(float[1, 4] x, float[4, 4] w) => (float[1, 4] y) { t = Transpose(w)  y = MatMul(x, t) }",
        w=normal(4, 4),
    )


def test_a_shape_leaves_the_dimensions_dynamic():
    assert optimize(FLATTEN, shape={"x": (2, 3, 5)}).model.graph.input == FLATTEN.graph.input


@pytest.mark.parametrize("given", [{"shape": {"x": (2, 3, 5)}}, {"samples": [{"x": normal(2, 3, 5)}] * 2}])
def test_fix_shape_writes_what_is_static_and_uses_it(given):
    result = optimize(FLATTEN, fix_shape=True, **given)
    assert shapes([*result.model.graph.input, *result.model.graph.output]) == [[2, 3, 5], [2, 15], [3, "K"]]
    assert "Shape" not in ops(result.model)
    assert "x=2x3x5" in result.report.notes[0]
    assert_same_answers(FLATTEN, result.model, {"x": normal(2, 3, 5)})


def test_fix_shape_refuses_samples_of_two_sizes():
    with pytest.raises(InputError, match="'x' has 1x3x4 and 1x3x5"):
        optimize(FLATTEN, fix_shape=True, samples=[{"x": normal(1, 3, 5)}, {"x": normal(1, 3, 4)}])


def test_weights_that_are_inputs_stay_overridable_and_freezing_is_suggested():
    model = with_overridable_weights()
    result = optimize(model)
    assert "--freeze-weights" in result.report.notes[0]
    assert_same_answers(model, result.model, {"x": normal(1, 4), "w": normal(4, 4, seed=1)})


def test_an_overridable_setting_prompts_no_suggestion():
    model = parse("(float[4] x, float gain) => (float[4] y) { y = Mul(x, gain) }", gain=2.0)
    assert not optimize(model).report.notes


@pytest.mark.parametrize("old", [False, True])
def test_weights_freeze_on_request_or_below_ir_version_4(old):
    model = with_overridable_weights()
    if old:
        model.ir_version, model.opset_import[0].version = 3, 8
    result = optimize(model, freeze_weights=not old)
    onnx.checker.check_model(result.model, full_check=True)
    assert ([each.name for each in result.model.graph.input], ops(result.model)) == (["x"], ["MatMul"])
    assert not result.report.notes
    np.testing.assert_allclose(*(run(each, {"x": normal(1, 4)}) for each in (model, result.model)), atol=1e-6)


def test_a_newer_opset_raises_the_ir_version_that_it_needs():
    model = parse("(float[4] x) => (float[4] y) { y = Relu(x) }", 9)
    model.ir_version = 4
    result = optimize(model, opset=21).model
    assert (result.opset_import[0].version, result.ir_version) == (21, 10)
