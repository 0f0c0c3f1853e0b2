import numpy as np
import pytest

from tests.choices import forced
from tests.support import normal, ops, parse, rewritten

FUSED = {
    "Relu": "y = Relu(c)",
    "Sigmoid": "y = Sigmoid(c)",
    "Tanh": "y = Tanh(c)",
    "LeakyRelu": "y = LeakyRelu<alpha=0.3>(c)",
    "default LeakyRelu": "y = LeakyRelu(c)",
    "HardSigmoid": "y = HardSigmoid(c)",
    "HardSwish": "y = HardSwish(c)",
    "spelled HardSwish": "a = Add(c, three) r = Clip(a, zero, six) m = Mul(c, r) y = Div(m, six)",
    "Clip": "y = Clip(c, zero, three)",
    "Clip from above": "y = Clip(c, , three)",
}
NOT_FUSED = {
    "Elu": "y = Elu(c)",
    "SiLU": "s = Sigmoid(c) y = Mul(c, s)",
    "other gate": "g = HardSigmoid<alpha=0.2>(c) y = Mul(c, g)",
    "crossed bounds": "y = Clip(c, six, three)",
    "computed bound": "top = ReduceMax<keepdims=0>(x) y = Clip(c, zero, top)",
    "second user": "r = Relu(c) y = Mul(r, c)",
    "broadcast sum": "p = GlobalAveragePool(x) y = Add(c, p)",
    "doubled": "y = Add(c, c)",
}


def conv_then(nodes, conv="Conv<pads=[1,1,1,1]>(x, w, b)", shape="N,16,6,6", weights=(16, 16, 3, 3)):
    return parse(
        f"(float[{shape}] x) => (float[{shape}] y) {{ c = {conv} {nodes} }}",
        **{"w": normal(*weights) / 6, "b": normal(16), "zero": 0.0, "three": 3.0, "six": 6.0},
    )


@pytest.mark.parametrize("nodes", FUSED.values(), ids=FUSED)
def test_each_activation_of_fused_conv(nodes):
    assert ops(rewritten(conv_then(nodes), "conv-activation", target="cpu")) == ["FusedConv"]


@pytest.mark.parametrize("nodes", NOT_FUSED.values(), ids=NOT_FUSED)
def test_left_alone(nodes, fused):
    assert "FusedConv" not in ops(fused(conv_then(nodes), "conv-activation"))


@pytest.mark.parametrize(
    "layer",
    [
        {},
        {"conv": "Conv(x, w)", "weights": (16, 16, 1, 1)},
        {"conv": "Conv<group=16, pads=[1,1,1,1]>(x, w, b)", "weights": (16, 1, 3, 3)},
        {"conv": "Conv<group=4, pads=[1,1,1,1]>(x, w, b)", "weights": (16, 4, 3, 3)},
        {"conv": "Conv<pads=[1,1]>(x, w, b)", "weights": (16, 16, 3), "shape": "N,16,9"},
        {"conv": "Conv(x, w, b)", "weights": (16, 16, 1, 1, 1), "shape": "N,16,2,3,4"},
    ],
    ids=["3x3", "no bias", "depthwise", "groups", "1-D", "3-D"],
)
def test_residual_sum_comes_before_the_activation(layer, fused):
    result = fused(conv_then("s = Add(x, c) y = Relu(s)", **layer), "conv-activation")
    assert ops(result) == ["FusedConv"]


def test_a_sum_after_the_activation_stays_outside(fused):
    assert ops(fused(conv_then("r = Relu(c) y = Add(r, x)"), "conv-activation")) == ["FusedConv", "Add"]


def test_only_float32_has_a_kernel():
    model = parse(
        "(float16[1,4,3,3] x) => (float16[1,4,3,3] y) { c = Conv(x, w) y = Relu(c) }",
        w=normal(4, 4, 1, 1).astype(np.float16),
    )
    assert ops(rewritten(model, "conv-activation", target="cpu")) == ["Conv", "Relu"]


def test_a_quantized_conv_stays_unfused():
    model = parse(
        "(float[1,4,3,3] x) => (float[1,4,3,3] y) { w = DequantizeLinear(q, s) c = Conv(x, w) y = Relu(c) }",
        q=(normal(4, 4, 1, 1) * 20).astype(np.int8),
        s=0.1,
    )
    assert "FusedConv" not in ops(rewritten(model, "conv-activation", target="cpu"))


@pytest.mark.parametrize("nodes", FUSED.values(), ids=FUSED)
def test_cuda_fuses_relu_only(nodes):
    assert "FusedConv" not in ops(
        rewritten(conv_then(nodes), "conv-activation", target="cuda")
    )  # unless timed
    result = forced(conv_then(nodes), "conv-activation", target="cuda")
    assert ("FusedConv" in ops(result)) == (nodes == FUSED["Relu"])


def test_the_onnx_target_gets_standard_operators_even_on_request():
    assert ops(rewritten(conv_then(FUSED["Relu"]), "conv-activation")) == ["Conv", "Relu"]
