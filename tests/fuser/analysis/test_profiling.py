import numpy as np
import onnx
import pytest

import fuser
from fuser.accuracy.precisions import precisions_of
from fuser.analysis import causes
from fuser.runtime import timing
from fuser.runtime.profiling import loaded_graph
from fuser.targets import TARGETS
from tests.support import normal, parse

CONVS = """(float[1,16,32,32] x) => (float[1,16,32,32] y) {{
    a = Conv(x, v)  [middle] b = {middle}  y = Conv(b, w) }}"""


@pytest.fixture(autouse=True)
def name_every_cause(monkeypatch):
    monkeypatch.setattr(causes, "_WORTH_NAMING", 0)  # so that no outcome depends on a timing
    set_gains(monkeypatch, 1.05, 2.0)


def set_gains(monkeypatch, plain, with_option):
    """Make up the speedups of the default pipeline, and of any that lowers or freezes the weights."""

    def gain(context, baseline, candidate, feeds):
        is_frozen = len(candidate.graph.inputs) < len(baseline.graph.inputs)
        return with_option if is_frozen or precisions_of(candidate) else plain

    monkeypatch.setattr("fuser.analysis.remedies.gain", gain)


def convs(middle, **weights):
    return parse(
        CONVS.format(middle=middle),
        **{"v": normal(16, 16, 1, 1), "w": normal(16, 16, 1, 1, seed=1)} | weights,
    )


def causes_of(model, kind):
    return [cause for cause in fuser.profile(model, threads=1).causes if cause.kind == kind]


def test_time_is_told_by_operator_and_by_node():
    found = fuser.profile(convs("Softplus(a)"), threads=1)
    assert found.operators["Conv"].nodes == 2 and "middle" in [node.node for node in found.nodes]
    assert found.milliseconds == pytest.approx(sum(each.milliseconds for each in found.operators.values()))


def test_a_layout_change_is_traced_to_its_node_and_to_the_pass_that_helps():
    (cause,) = causes_of(convs("PRelu(a, s)", s=normal(16, 1, 1)), "layout")
    assert cause.nodes == ["middle"] and cause.text.startswith("PRelu forces") and cause.passes == ["prelu"]
    assert cause.speedup == 1.05


def test_a_pass_that_gains_nothing_is_not_recommended(monkeypatch):
    set_gains(monkeypatch, 1.0, 1.0)
    (cause,) = causes_of(convs("PRelu(a, s)", s=normal(16, 1, 1)), "layout")
    assert (cause.passes, cause.speedup) == ([], None)


def test_a_pass_gets_no_credit_for_a_cause_that_it_leaves():
    text = """(float[1,18,8,8] x) => (float[1,18,8,8] y) { a = Conv<group=2>(x, w)  y = Mul(a, s) }"""
    (cause,) = causes_of(parse(text, w=normal(18, 9, 1, 1), s=normal(18, 1, 1)), "layout")
    assert "misses 1 convolution" in cause.text and "fold-affine" not in cause.passes


def test_a_model_that_stays_blocked_has_no_such_cause():
    assert causes_of(convs("Relu(a)"), "layout") == []


def test_denormal_weights():
    weights = normal(16, 16, 1, 1)
    weights[0, :3] = 1e-40
    (cause,) = causes_of(convs("Relu(a)", w=weights), "denormals")
    assert cause.text.startswith("3 denormal weights in 1 layer") and "denormals" in cause.passes


def test_a_float_island():
    text = """(uint8[1,64] x) => (uint8[1,64] y) {
        a = DequantizeLinear(x, s, z)  [island] b = Softplus(a)  y = QuantizeLinear(b, s, z) }"""
    (cause,) = causes_of(parse(text, s=0.1, z=np.uint8(128)), "float-island")
    assert cause.nodes == ["island"] and not cause.option


DENSE = parse("(float[64,256] x) => (float[64,256] y) { y = MatMul(x, w) }", w=normal(256, 256))


def test_int8_is_recommended_with_its_gain(command):
    onnx.save(DENSE, "in.onnx")
    assert "--precision int8: about 2.00x" in command("profile", "in.onnx").out


def test_int8_is_only_estimated_for_a_large_model(monkeypatch):
    monkeypatch.setattr("fuser.analysis.remedies._LARGEST_INT8_DRAFT", 0)
    set_gains(monkeypatch, 9, 9)
    (cause,) = causes_of(DENSE, "arithmetic")
    assert cause.speedup == pytest.approx(2) and "halves" in cause.condition


def test_int8_is_not_recommended_for_what_fp32_gains_too(monkeypatch):
    set_gains(monkeypatch, 1.5, 1.6)
    assert [cause.option for cause in causes_of(DENSE, "arithmetic")] == [""]


def test_int8_is_not_recommended_for_an_int8_result():
    options = {"precision": "int8", "samples": {"x": normal(64, 256)}, "tolerance": 1, "tune": False}
    assert not any(cause.option for cause in fuser.profile(fuser.optimize(DENSE, **options).model).causes)


def test_the_largest_cost_is_named():
    def largest(**times):
        nodes = [causes.NodeTime(name.lower(), name, causes.CPU, each) for name, each in times.items()]
        found = causes.largest_cost(nodes, TARGETS["onnx"])
        return found.kind, found.operator, found.milliseconds

    assert largest(Softmax=5, Conv=3, MatMul=1) == ("operator", "Softmax", 5)
    assert largest(Softmax=5, Conv=3, MatMul=3) == ("arithmetic", "", 6)


def test_declared_shapes_count_as_they_do_for_users(monkeypatch, tmp_path):
    """Only with them does onnxruntime know that a residual sum can stay blocked."""
    text = """(float[1,16,H,W] x) => (float[1,16,h,w] y) {
        a = Conv<strides=[2,2]>(x, u)  e = Elu(a)  b = Conv(e, v)  c = Add(b, a)  y = Conv(c, u) }"""
    model, path = parse(text, u=normal(16, 16, 1, 1), v=normal(16, 16, 1, 1, seed=1)), tmp_path / "out.onnx"
    fuser.optimize(model, passes="equal-sizes", tune=False).save(path)
    assert "Add" in fuser.profile(model).operators and "Add" not in fuser.profile(path).operators

    timed, compare = [], timing.compare

    def spy(runtime, *pair_and_more):
        timed.extend(
            {node.op_type for node in loaded_graph(runtime, each).node} for each in pair_and_more[:2]
        )
        return compare(runtime, *pair_and_more)

    monkeypatch.setattr(timing, "compare", spy)
    fuser.compare(model, path)
    assert ["Add" in each for each in timed] == [True, False]


def test_weights_that_are_inputs():
    model = parse("(float[1,8] x, float[8,8] w) => (float[1,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    assert [cause.option for cause in causes_of(model, "weights-as-inputs")] == ["--freeze-weights"]


def test_what_freezing_gains_by_default_is_no_merit_of_an_option_or_a_pass(command):
    weights = {f"w{index}": normal(16, 16, 1, 1, seed=index) / 4 for index in range(8)}
    inputs = ", ".join(f"float[16,16,1,1] {name}" for name in weights)
    layers = " ".join(
        f"c{index} = Conv(x{index}, w{index})  x{index + 1} = Identity(c{index})" for index in range(8)
    )
    model = parse(f"(float[1,16,8,8] x0, {inputs}) => (float[1,16,8,8] x8) {{ {layers} }}", **weights)
    onnx.save(model, "in.onnx")
    helps = [
        line.split(maxsplit=1)[1]
        for line in command("profile", "in.onnx").out.splitlines()
        if "Helps" in line
    ]
    assert helps == ["fuser optimize: about 2.00x in all"]


def test_advice_names_the_target_that_it_was_timed_for(command):
    onnx.save(DENSE, "in.onnx")
    assert "optimize --target cpu --precision int8:" in command("profile", "in.onnx", "--target", "cpu").out


def test_nodes_that_fell_back_to_the_cpu():
    nodes = [
        causes.NodeTime("a", "Conv", "CUDAExecutionProvider", 1),
        causes.NodeTime("b", "Elu", causes.CPU, 2),
    ]
    (cause,) = causes.fallbacks(nodes, "CUDAExecutionProvider")
    assert (cause.nodes, cause.milliseconds) == (["b"], 2) and "Elu" in cause.text
    assert not list(causes.fallbacks(nodes[1:], causes.CPU))


def test_a_model_that_does_not_run_is_refused():
    model = parse("(float[2] x) => (float[2] y) { y = com.microsoft.Unheard(x) }")
    with pytest.raises(fuser.InputError, match="does not run here"):
        fuser.profile(model)
