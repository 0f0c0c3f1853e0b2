import pytest

from tests.support import normal, ops, parse, rewritten

GATES = {
    "operator": "y = HardSigmoid<alpha=0.3, beta=0.4>(c)",
    "falling": "y = HardSigmoid<alpha=-0.7>(c)",
    "relu6": "a = Add(c, three) r = Clip(a, zero, six) y = Div(r, six)",
    "line": "m = Mul(c, fifth) a = Add(m, fifth) y = Clip(a, zero, one)",
}


def conv_then(nodes, outputs="float[N,8,6,6] y", inputs="", opset=17):
    return parse(
        f"(float[N,4,6,6] x{inputs}) => ({outputs}) {{ c = Conv<pads=[1,1,1,1]>(x, w, b) {nodes} }}",
        opset,
        **{"w": normal(8, 4, 3, 3) / 6, "b": normal(8)},
        **{"zero": 0.0, "fifth": 0.2, "one": 1.0, "three": 3.0, "six": 6.0},
    )


@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
@pytest.mark.parametrize(("target", "wanted"), [("onnx", ["Conv", "Clip"]), ("cpu", ["FusedConv"])])
def test_every_spelling_is_folded(gate, target, wanted):
    assert ops(rewritten(conv_then(gate), "conv-hardsigmoid", target=target)) == wanted


def test_clip_takes_attributes_in_old_opsets():
    assert ops(rewritten(conv_then(GATES["operator"], opset=10), "conv-hardsigmoid")) == ["Conv", "Clip"]


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize(
    "model",
    [
        conv_then("g = HardSigmoid<alpha=0.16666667>(c) y = Mul(c, g)"),
        conv_then("a = Add(c, three) r = Clip(a, zero, six) g = Div(r, six) y = Mul(c, g)"),
        conv_then("y = HardSigmoid(c)", outputs="float[N,8,6,6] y, float[N,8,6,6] c"),
        conv_then("y = Clip(c, zero, one)"),
    ],
    ids=["hard-swish", "spelled hard-swish", "conv is an output", "plain clip"],
)
def test_left_alone(model, target):
    assert ops(rewritten(model, "conv-hardsigmoid", target=target)) == ops(model)


def test_weights_that_a_caller_may_override_are_not_scaled():
    model = conv_then(GATES["operator"], inputs=", float[8,4,3,3] w")
    assert ops(rewritten(model, "conv-hardsigmoid")) == ["Conv", "HardSigmoid"]


def test_another_user_of_the_weights_keeps_them():
    nodes = "y = HardSigmoid(c) z = Conv(x, w, b)"
    model = conv_then(nodes, outputs="float[N,8,6,6] y, float[N,8,4,4] z")
    assert ops(rewritten(model, "conv-hardsigmoid")) == ["Conv", "Clip", "Conv"]
