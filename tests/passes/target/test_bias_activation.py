import numpy as np
import pytest

from tests.support import normal, ops, parse, rewritten

ERF_GELU = "d = Div(s, root) e = Erf(d) a = Add(e, one) m = Mul(s, a) y = Mul(m, half)"


def dense_then(nodes, rows="N", bias=(6,), opset=20, outputs=""):
    return parse(
        f"(float[{rows},4] x) => (float[{rows},6] y{outputs}) {{ p = MatMul(x, w) s = Add(b, p) {nodes} }}",
        opset,
        **{"w": normal(4, 6), "b": normal(*bias), "root": 2**0.5, "one": 1.0, "half": 0.5},
    )


def test_a_matmul_of_matrices_becomes_a_gemm():
    assert ops(rewritten(dense_then("y = Relu(s)"), "bias-activation")) == ["Gemm", "Relu"]


@pytest.mark.parametrize(
    "model",
    [
        dense_then("y = Relu(s)", rows="N,3"),
        dense_then("y = Relu(s)", rows="3", bias=(3, 6)),
        dense_then("y = Relu(s)", outputs=", float[N,6] p"),
    ],
    ids=["three axes", "bias for each row", "product is an output"],
)
@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_no_gemm(model, target):
    assert ops(rewritten(model, "bias-activation", target=target)) == ops(model)


@pytest.mark.parametrize(("bias", "wanted"), [((6, 1, 1), ["Conv", "Relu"]), ((6,), ["Conv", "Add", "Relu"])])
def test_a_conv_takes_a_bias_for_its_channels_only(bias, wanted):
    model = parse(
        "(float[N,4,6,6] x) => (float[N,6,6,6] y) { c = Conv(x, w, own) s = Add(c, b) y = Relu(s) }",
        **{"w": normal(6, 4, 1, 1), "own": normal(6, seed=1), "b": normal(*bias)},
    )
    assert ops(rewritten(model, "bias-activation")) == wanted


def test_adding_and_subtracting_a_huge_number_still_rounds():
    model = parse(
        "(float[N,4] x) => (float[N,6] y) { p = MatMul(x, w) s = Add(p, up) y = Add(s, down) }",
        **{"w": normal(4, 6), "up": 1.5 * 2**23, "down": -1.5 * 2**23},
    )
    assert ops(rewritten(model, "bias-activation")) == ops(model)


@pytest.mark.parametrize(
    "activation",
    [
        "Relu",
        "Sigmoid",
        "Tanh",
        "Softplus",
        "LeakyRelu<alpha=0.2>",
        "Elu<alpha=0.7>",
        "HardSigmoid<beta=0.3>",
    ],
)
def test_fused_gemm(activation):
    assert ops(rewritten(dense_then(f"y = {activation}(s)"), "bias-activation", target="cpu")) == [
        "FusedGemm"
    ]


def test_fused_gemm_keeps_the_settings_of_the_gemm():
    model = parse(
        "(float[4,N] x) => (float[N,6] y) { s = Gemm<transA=1, transB=1, alpha=2.0, beta=0.5>(x, w, b) "
        "y = Relu(s) }",
        **{"w": normal(6, 4), "b": normal(6)},
    )
    assert ops(rewritten(model, "bias-activation", target="cpu")) == ["FusedGemm"]


@pytest.mark.parametrize(("target", "activation"), [("cpu", "HardSwish"), ("cuda", "Relu")])
def test_no_fused_gemm_without_a_kernel(target, activation):
    result = rewritten(dense_then(f"y = {activation}(s)"), "bias-activation", target=target)
    assert ops(result) == ["Gemm", activation]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("rows", ["N", "N,3"])
@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [(ERF_GELU, "BiasGelu"), ("y = Gelu(s)", "BiasGelu"), ('y = Gelu<approximate="tanh">(s)', "FastGelu")],
    ids=["spelled", "erf", "tanh"],
)
def test_gelu_takes_the_bias(nodes, wanted, rows, target):
    assert ops(rewritten(dense_then(nodes, rows), "bias-activation", target=target)) == ["MatMul", wanted]


def test_gelu_leaves_a_sum_that_is_needed_elsewhere():
    model = dense_then("y = Gelu(s)", rows="N,3", outputs=", float[N,3,6] s")
    assert ops(rewritten(model, "bias-activation", target="cpu")) == ops(model)


def test_doubles_have_no_fused_kernel():
    model = parse(
        "(double[N,4] x) => (double[N,6] y) { p = MatMul(x, w) s = Add(p, b) y = Relu(s) }",
        **{"w": normal(4, 6).astype(np.float64), "b": normal(6).astype(np.float64)},
    )
    assert ops(rewritten(model, "bias-activation", target="cpu")) == ["Gemm", "Relu"]
