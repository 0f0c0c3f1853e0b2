"""What each layout pass gains, in the graph that onnxruntime runs after its own optimizations.

A failure on a new onnxruntime means that a pass no longer reaches its kernels, or is no longer needed.
"""

import re

import pytest

from fuser import Options
from fuser.rewriting.pass_manager import select
from tests.choices import forced
from tests.loaded import kernels, needs_blocked_layout
from tests.support import normal, parse

WEIGHTS = {
    "w": normal(32, 32, 1, 1) / 6,
    "v": normal(32, 32, 1, 1, seed=1) / 6,
    "square": normal(32, 32, 3, 3),
    "taps": normal(32, 32, 3),
    "tiles": normal(32, 32, 2, 2),
    "last": normal(32, 1, 2, 2),
    "two": normal(2, 32, 1, 1),
    "grouped": normal(32, 4, 3, 3),
    "stacked": normal(32, 128, 1, 1),
    "thin": normal(2, 32, 3, 3),
    "floor": -0.5,
    "infinity": float("inf"),
    "five": normal(5, 32, 1, 1),
    "narrow": normal(10, 32, 1, 1),
    "back": normal(32, 10, 3, 3),
    "half": normal(32, 16, 1, 1),
    "joined": normal(32, 64, 1, 1),
    "gentle": abs(normal(32, 1, 1)) / 4,
    "scale": normal(32, 1, 1),
    "up": normal(32, 512),
    "down": normal(512, 32),
    "bias": normal(512),
    "twice": [1.0, 1.0, 2.0, 2.0],
    "rows": [1],
}
IMAGE = "1, 32, 8, 8"  # whole blocks of 8 and of 16
PADDED, DOUBLING = "Conv<pads=[1, 1, 1, 1]>", "ConvTranspose<strides=[2, 2]>"
POOL = "MaxPool<kernel_shape=[2, 2]>"


def case(name, nodes, counts, size=IMAGE):
    """`counts` has, for some kernels, how many run without the pass and how many with it."""
    return pytest.param(name, size, nodes, counts, id=name)


def between_convs(nodes):
    return f"c = Conv(x, w) {nodes} y = Conv(a, v)"


CASES = [
    case(
        "blocked-spellings", between_convs("a = ReduceMean<axes=[2, 3]>(c)"), {"GlobalAveragePool*": (0, 1)}
    ),
    case("blocked-spellings", between_convs("a = Resize(c, , twice)"), {"Upsample*": (0, 1)}),
    case(
        "blocked-spellings",
        "c = Conv(x, w) d = Conv(x, v) a = Concat<axis=-3>(c, d) y = GlobalMaxPool(a)",
        {"GlobalMaxPool*": (0, 1)},
    ),
    case("blocked-spellings", between_convs("a = Max(c, floor)"), {"Max": (1, 0), "ReorderOutput*": (2, 1)}),
    case(
        "blocked-spellings",
        between_convs("a = ReduceMean<axes=[2, 3]>(c)"),
        {"AveragePool*": (0, 1), "GlobalAveragePool*": (0, 1)},
        "1, 32, 70, 70",
    ),
    # Of its three Transposes, the runtime folds the first into the reorder.
    case(
        "conv-transpose",
        f"y = {DOUBLING}(x, tiles)",
        {"ConvTranspose": (1, 0), "Conv*": (0, 1), "Transpose": (0, 2)},
    ),
    case(
        "conv-transpose",
        f"t = {DOUBLING}(x, tiles) r = Relu(t) y = {DOUBLING}(r, last)",
        {"ConvTranspose": (2, 0), "Relu": (1, 0), "Conv*": (0, 2)},
    ),
    case("conv1d", "y = Conv(x, taps)", {"Conv*": (0, 1)}, "1, 32, T"),
    case(
        "conv1d",
        "c = Conv<pads=[1, 1]>(x, taps) r = Relu(c) d = Conv<pads=[1, 1]>(r, taps) y = Add(d, x)",
        {"Conv*": (0, 3), "Relu": (0, 0)},
        "1, 32, T",
    ),
    case(
        "dense-as-conv",
        "m = MatMul(x, up) a = Add(m, bias) r = Relu(a) y = MatMul(r, down)",
        {"Conv*": (0, 2), "Relu": (1, 0), "Add": (0, 0), "Transpose": (0, 0)},
        "1, 8, 32",
    ),
    case(
        "depthwise-affine",
        between_convs("r = Relu(c) m = Mul(r, scale) a = Add(m, scale)"),
        {"Add": (1, 0), "ReorderOutput*": (2, 1)},
    ),
    case(
        "equal-sizes",
        "s = Conv<strides=[2, 2]>(x, w) e = Elu(s) d = Conv(e, v) y = Add(d, s)",
        {"Add": (1, 0), "ReorderOutput*": (2, 2)},
        "N, 32, H, W",
    ),
    case("into-matmul", "y = ReduceSum(x, rows)", {"ReduceSum": (1, 0), "MatMul": (0, 1)}, "2, 64, 64"),
    case("into-matmul", "m = MatMul(x, up) y = Add(m, bias)", {"Add": (1, 0), "MatMul": (1, 1)}, "N, T, 32"),
    case("pad-channels", f"n = Conv(x, narrow) p = {POOL}(n) y = Conv(p, back)", {"MaxPool*": (0, 1)}),
    case(
        "prelu",
        between_convs("a = PRelu(c, scale)"),
        {"PRelu": (1, 0), "Add": (0, 0), "ReorderOutput*": (2, 1)},
    ),
    case(
        "prelu",
        between_convs(f"p = PRelu(c, gentle) a = {POOL}(p)"),
        {"PRelu": (1, 0), "MaxPool*": (1, 1), "Relu": (0, 0), "Add": (0, 0)},
    ),
    case(
        "prelu",
        between_convs("l = LeakyRelu<alpha=0.2>(c) a = Clip(l, floor, infinity)"),
        {"Clip": (1, 0), "Add": (0, 0), "Relu": (0, 0), "ReorderOutput*": (2, 1)},
    ),
    case(
        "short-softmax",
        "c = Conv(x, two) y = Softmax<axis=1>(c)",
        {"Softmax": (1, 0), "Exp": (0, 1), "ReduceMax": (0, 0)},
    ),
    case("short-softmax", "c = Conv(x, five) y = Softmax<axis=1>(c)", {"Softmax": (1, 0), "Exp": (0, 1)}),
    case(
        "split-convs",
        "c = Conv(x, w) p, q = Split<axis=1>(c) a = Mul(p, q) y = Conv(a, half)",
        {"Split": (1, 0), "ReorderOutput*": (2, 1)},
    ),
    case(
        "split-convs",
        "c = Conv(x, w) d = Conv(x, v) a = Concat<axis=1>(c, d) y = Conv(a, joined)",
        {"Concat": (1, 0), "Add": (0, 0)},
    ),
    case(
        "squeeze-excite",
        between_convs("p = GlobalAveragePool(c) q = Conv(p, v) g = Sigmoid(q) a = Mul(c, g)"),
        {"Upsample*": (0, 1), "ReorderOutput*": (3, 1)},
    ),
    case(
        "stray-activations",
        between_convs(f"p = {POOL}(c) a = LeakyRelu(p)"),
        {"LeakyRelu": (1, 0), "ReorderOutput*": (2, 1)},
    ),
    case(
        "upsampled-conv",
        f"c = Conv(x, w) u = Resize(c, , twice) y = {PADDED}(u, square)",
        {"Resize": (1, 0), "Upsample*": (0, 6), "Conv*": (2, 8), "Add": (0, 0)},
    ),
    case("widen-groups", between_convs("a = Conv<group=8>(c, grouped)"), {"Conv*": (2, 3)}),
    case(
        "skip-connections",
        "c = Conv(x, w) r = Relu(c) d = Conv(r, v) a = Add(d, x) y = Conv(a, w)",
        {"Add": (1, 0), "ReorderInput*": (2, 1)},
    ),
    case(
        "space-to-depth",
        "c = Conv(x, w) s = SpaceToDepth<blocksize=2>(c) y = Conv(s, stacked)",
        {"SpaceToDepth": (1, 0), "ReorderOutput*": (2, 1)},
    ),
    case("thin-convs", f"c = Conv(x, w) y = {PADDED}(c, thin)", {"Conv*": (2, 2), "Transpose": (0, 2)}),
]


def model(size, nodes):
    output = ", ".join("ABCD"[: size.count(",") + 1])
    used = {name: WEIGHTS[name] for name in re.findall(r"\w+", nodes) if name in WEIGHTS}
    return parse(f"(float[{size}] x) => (float[{output}] y) {{ {nodes} }}", **used)


def test_every_layout_pass_has_a_case():
    assert {each.id for each in CASES} == {each.name for each in select(["layout"], Options())}


@needs_blocked_layout
@pytest.mark.parametrize(("name", "size", "nodes", "counts"), CASES)
def test_the_runtime_keeps_the_gain(name, size, nodes, counts):
    original = model(size, nodes)
    before, after = kernels(original), kernels(forced(original, name))
    assert {kernel: (before[kernel], after[kernel]) for kernel in counts} == counts
    assert not after["Conv"] + after["FusedConv"], "a Conv is not blocked"
    assert "ReorderOutput*" in counts or after["ReorderOutput*"] <= 1, "it leaves the layout on the way"
