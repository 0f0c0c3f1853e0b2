import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, ops, parse, rewritten

WEIGHTS = {
    "w": normal(4, 4, 3, 3),
    "grouped": normal(4, 2, 3, 3),
    "b": normal(4),
    "scale": normal(4, 1, 1),
    "shift": normal(1, 4, 1, 1),
    "positive": np.abs(normal(4, 1, 1)),
    "variance": np.abs(normal(4)),
    "row": normal(6),
    "two": 2.0,
}


def image_model(nodes, outputs=""):
    return parse(f"(float[N, 4, 6, 6] x) => (float[N, 4, H, W] y {outputs}) {{ {nodes} }}", **WEIGHTS)


@pytest.mark.parametrize(
    "layer", ["Conv(x, w, b)", "Conv<group=2>(x, grouped)", "ConvTranspose<group=2>(x, grouped)"]
)
@pytest.mark.parametrize(
    "affine",
    [
        "y = BatchNormalization(c, b, b, b, variance)",
        "m = Mul(scale, c) y = Add(m, shift)",
        "s = Sub(shift, c) y = Div(s, two)",
        "y = Neg(c)",
    ],
)
def test_folds_into_the_layer_before(layer, affine):
    assert len(forced(image_model(f"c = {layer} {affine}"), "fold-affine").graph.node) == 1


@pytest.mark.parametrize("layer", ["Conv(a, w, b)", "Conv<group=2, strides=[2, 2]>(a, grouped)"])
def test_folds_into_an_unpadded_layer_after(layer):
    model = image_model(f"m = Mul(x, scale) a = Add(m, shift) y = {layer}")
    assert ops(forced(model, "fold-affine")) == ["Conv"]


@pytest.mark.parametrize(
    "layer", ["Conv<pads=[1, 1, 1, 1]>(a, w)", 'Conv<auto_pad="SAME_UPPER">(a, w)', "ConvTranspose(a, w)"]
)
def test_only_the_scale_goes_into_a_layer_that_sees_the_border(layer):
    counts = op_counts(forced(image_model(f"m = Mul(x, scale) a = Add(m, shift) y = {layer}"), "fold-affine"))
    assert (counts["Mul"], counts["Add"]) == (0, 1)


def test_a_positive_scale_passes_through_relu():
    model = image_model("c = Conv(x, w, b) r = Relu(c) y = Mul(r, positive)")
    assert ops(forced(model, "fold-affine")) == ["Conv", "Relu"]


def test_folds_the_normalisation_of_a_channels_last_input():
    nodes = "s = Sub(x, b) d = Div(s, two) t = Transpose<perm=[0, 3, 1, 2]>(d) y = Conv(t, w)"
    model = parse(f"(float[N, 6, 6, 4] x) => (float[N, 4, 4, 4] y) {{ {nodes} }}", **WEIGHTS)
    assert ops(forced(model, "fold-affine")) == ["Transpose", "Conv"]


@pytest.mark.parametrize("layer", ["Gemm<alpha=0.5, beta=3.0, transB=1>(m, w, b)", "MatMul(m, w)"])
def test_folds_on_both_sides_of_a_dense_layer(layer):
    nodes = f"m = Mul(x, b) g = {layer} y = Div(g, b)"
    model = parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {nodes} }}", w=normal(4, 4), b=normal(4))
    assert len(forced(model, "fold-affine").graph.node) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Conv<pads=[1, 1, 1, 1]>(x, w) y = Mul(c, row)",
        "c = Conv(x, w) y = Mul(c, b)",  # four numbers, but along the width
        "c = Conv(x, w) y = Div(two, c)",
        "c = Conv(x, w) r = Relu(c) y = Mul(r, scale)",
        "a = Add(x, shift) y = Conv<pads=[0, 0, 1, 0]>(a, w)",
        "c = Conv(x, w) m = Mul(c, scale) y = Max(m, c)",
    ],
)
def test_leaves_what_would_not_be_exact(nodes):
    assert_untouched(image_model(nodes), "fold-affine")


def test_leaves_the_half_of_a_gelu_that_the_runtime_would_fuse():
    nodes = "d = Div(x, root) e = Erf(d) g = Add(e, one) m = Mul(x, g) h = Mul(m, half) y = MatMul(h, w)"
    weights = {"root": 2**0.5, "one": 1.0, "half": 0.5, "w": normal(4, 4)}
    assert_untouched(parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {nodes} }}", **weights), "fold-affine")


def test_leaves_the_addition_that_rounds():
    nodes = "a = Add(x, magic) y = Sub(a, magic)"
    assert_untouched(parse(f"(float[N] x) => (float[N] y) {{ {nodes} }}", magic=1.5 * 2**23), "fold-affine")


def test_a_scale_that_widens_its_input_stays_before_the_layer():
    text = "(float[N, 1, 6, 6] x) => (float[N, 4, H, W] y) { m = Mul(x, scale) y = Conv(m, w) }"
    assert_untouched(parse(text, **WEIGHTS), "fold-affine")


@pytest.mark.parametrize(("factor", "wanted"), [(0.3, ["Conv"]), (3.3, ["Conv", "Mul"])])
def test_whole_weights_take_no_scale_that_makes_their_bias_large(factor, wanted):
    text = "(float[N, 4, 6, 6] x) => (float[N, 4, H, W] y) { c = Conv(x, w, b) y = Mul(c, k) }"
    model = parse(text, w=np.rint(WEIGHTS["w"]), b=[50.0] * 4, k=factor)
    assert ops(forced(model, "fold-affine")) == wanted


def test_weights_that_branches_share_are_not_copied():
    model = parse(
        """(float[N, 64] x, bool flag) => (float[N, 64] y) {
            y = If(flag) <
                then_branch = a () => (float[N, 64] p) { scaled = Mul(x, gain)  p = MatMul(scaled, w) },
                else_branch = b () => (float[N, 64] q) { q = MatMul(x, w) }> }""",
        gain=normal(64),
        w=normal(64, 64),
    )
    assert rewritten(model, "fold-affine").ByteSize() < 1.1 * model.ByteSize()
