import numpy as np
import onnx
import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, ops, parse, rewritten

WEIGHTS = {
    "w": normal(16, 16, 1, 1),
    "wide": normal(16, 32, 3, 3),
    "pointwise": normal(16, 32, 1, 1),
    "triple": normal(16, 48, 1, 1),
    "narrow": normal(10, 16, 1, 1),
    "back": normal(16, 10, 3, 3),
    "each": normal(10, 1, 3, 3),
    "scale": normal(16, 1, 1),
    "two": 2.0,
    "row": normal(6),
    "twice": [1.0, 1.0, 2.0, 2.0],
    "uneven": [1.0, 1.0, 1.5, 2.0],
    "sizes": [1, 16, 12, 18],
    "halves": [8, 8],
    "parts": [6, 10],
    "zero": [0],
    "one": [1],
    "eight": [8],
    "end": [99],
}
GATE = "p = GlobalAveragePool(c) q = Conv(p, w) g = Sigmoid(q) "


def model(nodes, size="N, 16, 6, 6", output="float[A, B, C, D] y"):
    return parse(f"(float[{size}] x) => ({output}) {{ c = Conv(x, w) {nodes} }}", **WEIGHTS)


@pytest.mark.parametrize("size", ["N, 16, 2, 5000", "N, 16, 80, W", "N, 16, H, W"])
def test_a_long_mean_stays_out_of_the_blocked_pool_which_loses_digits(size):
    assert_untouched(model("y = ReduceMean<axes=[2, 3]>(c)", size), "blocked-spellings")


def test_a_scale_and_shift_between_convs_becomes_one():
    result = forced(
        model("r = Tanh(c) m = Mul(r, scale) a = Add(m, scale) y = Conv(a, w)"), "depthwise-affine"
    )
    assert ops(result) == ["Conv", "Tanh", "Conv", "Conv"]


@pytest.mark.parametrize(
    "nodes", ["r = Tanh(c) m = Mul(r, row) y = Conv(m, w)", "s = Softmax(c) y = Mul(s, scale)"]
)
def test_a_scale_by_position_or_far_from_convs_stays(nodes):
    assert_untouched(model(nodes), "depthwise-affine")


@pytest.mark.parametrize(
    ("nodes", "output", "wanted"),
    [
        ("y = ReduceMean<axes=[-1, 2]>(c)", "float[A, B, C, D] y", ["GlobalAveragePool"]),
        ("y = ReduceMax<axes=[2, 3], keepdims=0>(c)", "float[A, B] y", ["GlobalMaxPool", "Flatten"]),
    ],
)
def test_a_reduction_over_the_image_is_a_pool(nodes, output, wanted):
    assert ops(forced(model(nodes, output=output), "blocked-spellings"))[1:] == wanted


@pytest.mark.parametrize("resize", ["Resize(c, , twice)", "Resize(c, , , sizes)"])
def test_nearest_upsampling_is_spelled_with_floor(resize):
    result = forced(model(f"y = {resize}", "1, 16, 6, 6"), "blocked-spellings")
    assert onnx.helper.get_node_attr_value(result.graph.node[-1], "nearest_mode") == b"floor"


def test_concat_names_axis_one():
    result = forced(model("y = Concat<axis=-3>(c, x)"), "blocked-spellings")
    assert onnx.helper.get_node_attr_value(result.graph.node[-1], "axis") == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceMean<axes=[1, 2]>(c)",
        "y = Resize(c, , uneven)",
        'y = Resize<mode="linear">(c, , twice)',
        'y = Resize<nearest_mode="floor">(c, , twice)',
        'y = Resize<nearest_mode="ceil", coordinate_transformation_mode="asymmetric">(c, , twice)',
    ],
)
def test_spellings_that_mean_something_else_stay(nodes):
    assert_untouched(model(nodes), "blocked-spellings")


@pytest.mark.parametrize(
    "cut",
    [
        "a, b = Split<axis=1>(r, halves) y = Sub(a, b)",
        "a = Slice(r, zero, eight, one) b = Slice(r, eight, end, one) y = Concat<axis=1>(b, r, a)",
    ],
)
def test_a_split_goes_into_the_conv_before(cut):
    result = forced(model(f"s = Sigmoid(c) r = Mul(c, s) {cut}"), "split-convs")
    assert weight_shapes(result) == [(8, 16, 1, 1)] * 2


@pytest.mark.parametrize("option", ["each part", "upsampled parts"])
def test_a_concat_goes_into_the_conv_after(option):
    nodes = """p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) u = Resize(p, , twice)
        j = Concat<axis=1>(u, c) y = Conv<pads=[1, 1, 1, 1]>(j, wide)"""
    assert "Concat" not in ops(forced(model(nodes), "split-convs", option=option))


@pytest.mark.parametrize(
    "nodes",
    [
        "a, y = Split<axis=1>(c, parts)",
        "a, y = Split<axis=2>(c)",
        "s = Softmax<axis=1>(c) a, y = Split<axis=1>(s, halves)",
        "a = Slice(c, zero, eight, one) b = Slice(c, zero, end, one) y = Concat<axis=1>(a, b)",
        "j = Concat<axis=2>(c, x) y = Conv(j, w)",
    ],
)
def test_other_splits_and_concats_stay(nodes):
    assert_untouched(model(nodes), "split-convs")


def test_a_gate_with_a_residual_is_one_mul_at_full_size():
    result = forced(model(GATE + "m = Mul(g, c) y = Add(c, m)"), "squeeze-excite")
    assert ops(result)[-3:] == ["Add", "Resize", "Mul"]


def test_a_gate_of_dynamic_size_or_by_position_stays():
    assert_untouched(model(GATE + "y = Mul(c, g)", "N, 16, H, W"), "squeeze-excite")
    assert_untouched(model("g = ReduceMean<axes=[1]>(c) m = Mul(c, g) y = Add(m, c)"), "squeeze-excite")


def test_a_stray_activation_gets_a_conv():
    result = forced(model("a = Add(c, x) l = LeakyRelu(a) y = Conv(l, w)"), "stray-activations")
    assert ops(result) == ["Conv", "Add", "Conv", "LeakyRelu", "Conv"]


@pytest.mark.parametrize("nodes", ["l = LeakyRelu(c) y = Conv(l, w)", "a = Add(c, x) y = LeakyRelu(a)"])
def test_an_activation_that_is_fused_or_last_stays(nodes):
    assert_untouched(model(nodes), "stray-activations")


@pytest.mark.parametrize(
    "between",
    [
        "a = Sigmoid(n)",
        "a = Pow(n, two)",
        "d = Conv<group=10, pads=[1, 1, 1, 1]>(n, each) a = Add(d, n)",
        "a = MaxPool<kernel_shape=[2, 2]>(n)",
    ],
)
def test_channels_are_padded_to_a_block(between):
    shapes = weight_shapes(forced(model(f"n = Conv(c, narrow) {between} y = Conv(a, back)"), "pad-channels"))
    assert {shape[0] for shape in shapes} == {16}


@pytest.mark.parametrize(
    "nodes",
    ["y = Relu(n)", "a = Softmax<axis=1>(n) y = Conv(a, back)", "s = Exp(n) a = Div(s, n) y = Conv(a, back)"],
)
def test_channels_that_something_else_sees_are_not_padded(nodes):
    assert_untouched(model(f"n = Conv(c, narrow) {nodes}"), "pad-channels")


def test_sizes_that_only_broadcast_are_not_declared_equal():
    text = "(float[N, 16, H, W] x, float[M, 16, A, B] z) => (float[N, 16, C, D] y) "
    both = parse(text + "{ c = Conv(x, w) d = Conv(z, w) y = Add(c, d) }", w=WEIGHTS["w"])
    feeds = [{"x": normal(1, 16, 4, 4), "z": normal(1, 16, 1, 1)}]
    assert not forced(both, "equal-sizes", feeds=feeds).graph.value_info


def test_a_plain_concat_of_whole_blocks_stays_by_default():
    original = model("j = Concat<axis=1>(c, x) y = Conv(j, pointwise)")
    assert ops(rewritten(original, "split-convs")) == ops(original)


def test_parts_that_are_not_upsampled_stay_in_one_concat():
    nodes = """p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) u = Resize(p, , twice)
        j = Concat<axis=-3>(u, c, x) y = Conv(j, triple)"""
    result = rewritten(model(nodes), "split-convs")
    assert weight_shapes(result)[1:] == [(16, 16, 1, 1), (16, 32, 1, 1)]


def test_channels_that_the_runtime_pads_by_itself_stay():
    text = "(float[N, 16, 6, 6] x) => (float[N, 16, 6, 6] y) { c = Conv(x, a) r = Relu(c) y = Conv(r, b) }"
    assert_untouched(parse(text, a=normal(20, 16, 1, 1), b=normal(16, 20, 1, 1)), "pad-channels")


def bounded(nodes, bound):
    text = f"(float[N, 8, H, W] x) => (float[A, B, C, D] y) {{ c = Conv(x, w, b) {nodes} }}"
    bias = np.array([np.inf, -np.inf, 0, 0, 0, 0, 0, 0], np.float32)
    return parse(text, w=normal(8, 8, 1, 1), b=bias, bound=np.array(bound, np.float32))


@pytest.mark.parametrize("nodes", ["y = Max(c, bound)", "y = Min(bound, c)"])
def test_one_bound_becomes_a_clip_that_lets_infinity_pass(nodes):
    assert ops(forced(bounded(nodes, [[-0.4]]), "blocked-spellings")) == ["Conv", "Clip"]


@pytest.mark.parametrize(
    ("nodes", "bound", "precision"),
    [
        ("y = Max(c, bound)", [0.0, 1.0], "fp32"),
        ("y = Max(c, bound)", np.nan, "fp32"),
        ("y = Max(c, bound, x)", 1.0, "fp32"),
        ("m = Max(x, bound) y = Add(m, c)", 1.0, "fp32"),
        ("y = Max(c, bound)", 1.0, "int8"),
    ],
)
def test_other_bounds_stay(nodes, bound, precision):
    assert_untouched(bounded(nodes, bound), "blocked-spellings", precision=precision)
