import numpy as np
import pytest

import fuser
from fuser.analysis import causes
from tests.support import normal, parse

CONVS = """(float[1,16,32,32] x) => (float[1,16,32,32] y) {{
    a = Conv(x, v)  [middle] b = {middle}  y = Conv(b, w) }}"""


@pytest.fixture(autouse=True)
def name_every_cause(monkeypatch):
    monkeypatch.setattr(causes, "_WORTH_NAMING", 0)  # so that no outcome depends on a timing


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
    assert cause.nodes == ["island"]


def test_weights_that_are_inputs():
    model = parse("(float[1,8] x, float[8,8] w) => (float[1,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    assert [cause.option for cause in causes_of(model, "weights-as-inputs")] == ["--freeze-weights"]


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
