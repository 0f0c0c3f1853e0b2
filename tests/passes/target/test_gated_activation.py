import numpy as np
import onnx
import pytest

import fuser
from tests.support import normal, ops, parse, random_feeds, run

PROJECTIONS = {
    "two MatMuls": "p = MatMul(x, w) q = MatMul(x, w2) left = Add(p, b) right = Add(b2, q)",
    "Split": "p = MatMul(x, both) s = Add(p, biases) left, right = Split<axis=-1, num_outputs=2>(s)",
    "Slices": "p = MatMul(x, both) s = Add(p, biases) "
    "left = Slice(s, start, middle, last) right = Slice(s, middle, end, last)",
}
GELU, SILU = "a = Gelu({0}) y = Mul({1}, a)", "g = Sigmoid({0}) a = Mul({0}, g) y = Mul(a, {1})"
HALVES = [("left", "right"), ("right", "left")]


def feed_forward(nodes, width=1280, rows="3,3", outputs=""):
    return parse(
        f"(float[{rows},4] x) => (float[{rows},{width}] y{outputs}) {{ {nodes} }}",
        20,
        **{"w": normal(4, width), "w2": normal(4, width, seed=1), "both": normal(4, 2 * width)},
        **{"b": normal(width), "b2": normal(width, seed=1), "biases": normal(2 * width)},
        **{"start": [0], "middle": [width], "end": [2 * width], "last": [-1], "column": normal(4, 1)},
    )


def by_definition(model):
    """The model with the CUDA operators as functions, written from onnxruntime's description of them."""
    halves = "Split<axis=-1, num_outputs=2>"
    silu = "s = Sigmoid(gate) a = Mul(gate, s) y = Mul(a, up)"
    bodies = {
        (
            "BiasSplitGelu",
            2,
        ): f"(x, b) => (y) {{ s = Add(x, b) l, r = {halves}(s) g = Gelu(r) y = Mul(l, g) }}",
        ("SwiGLU", 1): f"(x) => (y) {{ gate, up = {halves}(x) {silu} }}",
        ("SwiGLU", 2): f"(gate, up) => (y) {{ {silu} }}",
    }
    defined = onnx.ModelProto.FromString(model.SerializeToString())
    defined.opset_import.add(domain="defined", version=1)
    for node in defined.graph.node:
        if body := bodies.get((node.op_type, len(node.input))):
            node.domain = "defined"
            header = f'<domain: "defined", opset_import: ["": 20]> {node.op_type} '
            defined.functions.append(onnx.parser.parse_function(header + body))
    return defined


@pytest.fixture(autouse=True)
def recent_runtime(monkeypatch):
    monkeypatch.setattr("fuser.runtime.machine.runtime_version", lambda: "1.32.0")


def for_cuda(model):
    result = fuser.optimize(model, passes="gated-activation", target="cuda", tune=False)
    assert result.report.verification.verified and not result.report.left_out
    feeds = random_feeds(model, 3)
    for got, want in zip(run(by_definition(result.model), feeds), run(model, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    return ops(result.model)


@pytest.mark.parametrize("halves", HALVES, ids=["left gate", "right gate"])
@pytest.mark.parametrize("projection", PROJECTIONS.values(), ids=PROJECTIONS)
@pytest.mark.parametrize(
    ("gate", "wanted"),
    [(GELU, ["MatMul", "BiasSplitGelu"]), (SILU, ["MatMul", "Add", "SwiGLU"])],
    ids=["GeGLU", "SwiGLU"],
)
def test_every_spelling_is_one_matmul_and_one_gate(gate, wanted, projection, halves):
    assert for_cuda(feed_forward(f"{projection} {gate.format(*halves)}")) == wanted


def test_swiglu_of_unrelated_tensors():
    nodes = "n = Abs(x) left = MatMul(x, w) right = MatMul(n, w2) " + SILU.format(*HALVES[0])
    assert for_cuda(feed_forward(nodes)) == ["Abs", "MatMul", "MatMul", "SwiGLU"]


GEGLU = f"{PROJECTIONS['Split']} {GELU.format(*HALVES[1])}"


@pytest.mark.parametrize(
    "model",
    [
        feed_forward(GEGLU, width=64),
        feed_forward(GEGLU, rows="S"),
        feed_forward(GEGLU.replace("Gelu", 'Gelu<approximate="tanh">')),
        feed_forward(GEGLU, outputs=", float[B,S,1280] left"),
        feed_forward("left = MatMul(x, w) right = MatMul(x, column) " + SILU.format(*HALVES[0])),
    ],
    ids=["width", "two axes", "tanh", "half is an output", "broadcast"],
)
def test_outside_the_limits_of_the_kernels(model):
    assert for_cuda(model) == ops(model)


def test_an_input_that_may_be_empty_gets_no_bias_split_gelu():
    model = feed_forward(f"{PROJECTIONS['Split']} {GELU.format('right', 'left')}", rows="B,S")
    assert "BiasSplitGelu" not in for_cuda(model)


@pytest.mark.parametrize(("release", "is_written"), [("1.31.2", False), ("1.32.0", True)])
def test_swiglu_is_written_only_for_a_runtime_that_has_it(release, is_written, monkeypatch):
    monkeypatch.setattr("fuser.runtime.machine.runtime_version", lambda: release)
    model = feed_forward(f"{PROJECTIONS['Split']} {SILU.format('left', 'right')}")
    result = fuser.optimize(model, target="cuda", tune=False)
    assert ("SwiGLU" in ops(result.model)) == is_written
    assert ("needs onnxruntime 1.32" in " ".join(result.report.notes)) == is_written
