from functools import partial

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


def with_listed_weights(weights=8, listed=8):
    """A chain of MatMuls and Muls, whose first `listed` initializers are inputs too."""
    arrays = {f"w{at}": normal(4, seed=at) if at % 2 else normal(4, 4, seed=at) for at in range(weights)}
    inputs = "".join(f", float{list(each.shape)} {name}" for name, each in list(arrays.items())[:listed])
    nodes = " ".join(f"x{at + 1} = {'Mul' if at % 2 else 'MatMul'}(x{at}, w{at})" for at in range(weights))
    return parse(f"(float[1, 4] x0{inputs}) => (float[1, 4] x{weights}) {{ {nodes} }}", **arrays)


def input_names(model):
    return [each.name for each in model.graph.input]


def test_weights_freeze_where_all_of_many_are_listed():
    model = with_listed_weights()
    result = optimize(model)
    assert input_names(result.model) == ["x0"] and "Mul" not in ops(result.model)
    assert result.report.verification.verified and "--keep-weight-inputs" in result.report.notes[0]
    assert_same_answers(model, result.model, {"x0": normal(1, 4)})
    assert fuser.compare(model, result.model, timed=False).passed
    result.model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(normal(4, 4, seed=99), result.model.graph.initializer[0].name)
    )
    assert not fuser.compare(model, result.model, timed=False).passed


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (with_listed_weights(), {"keep_weight_inputs": True}),
        (with_listed_weights(), {"freeze_weights": False}),
        (with_listed_weights(), {"samples": {"x0": normal(1, 4), "w1": normal(4)}}),
        (with_listed_weights(weights=4, listed=4), {}),
        (with_listed_weights(weights=10, listed=9), {}),
    ],
    ids=["option", "keyword", "fed by a sample", "few", "not all"],
)
def test_weights_stay_inputs_where_that_is_deliberate(model, options):
    result = optimize(model, **options).model
    assert input_names(result) == input_names(model)
    assert_same_answers(model, result, {"x0": normal(1, 4), "w1": normal(4, seed=9)})


def test_a_plan_repeats_what_became_of_the_weights(command):
    onnx.save(with_listed_weights(), "in.onnx")
    run_fuser = partial(command, "optimize", "in.onnx", "out.onnx", "--no-tune")
    for arguments, inputs in [
        (["--keep-weight-inputs", "--report", "kept.json"], 9),
        (["--plan", "kept.json"], 9),
        (["--plan", "kept.json", "--freeze-weights"], 1),
        (["--report", "frozen.json"], 1),
        (["--plan", "frozen.json"], 1),
        (["--plan", "frozen.json", "--keep-weight-inputs"], 9),
    ]:
        assert run_fuser(*arguments).code == 0
        assert len(onnx.load("out.onnx").graph.input) == inputs, arguments
    assert run_fuser("--keep-weight-inputs", "--freeze-weights").code == 2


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
