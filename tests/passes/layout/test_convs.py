"""Other ways to compute the same convolution."""

import itertools

import numpy as np
import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, op_counts, ops, parse


def image_model(nodes, channels=8, size="H, W", opset=17, **weights):
    return parse(f"(float[N, {channels}, {size}] x) => (float[N, C, A, B] y) {{ {nodes} }}", opset, **weights)


def signal_model(nodes, opset=17, **weights):
    return parse(f"(float[N, 8, T] x) => (float[N, C, U] y) {{ {nodes} }}", opset, b=normal(8), **weights)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("geometry", ["pads=[2, 1], strides=[2]", "dilations=[2]", 'auto_pad="SAME_LOWER"'])
def test_conv1d_becomes_conv2d(geometry, opset):
    model = signal_model(f"y = Conv<{geometry}>(x, w, b)", opset, w=normal(8, 8, 3))
    assert weight_shapes(forced(model, "conv1d")) == [(8, 8, 1, 3)]


RESIDUAL = """l = LeakyRelu(x) c = Conv<pads=[2, 2], dilations=[2]>(l, w, b) a = Add(c, x)
    r = Relu(a) d = Conv<pads=[2, 0]>(r, w, b) y = Add(d, a)"""


@pytest.mark.parametrize("rows", ["2", "4", "8"])
def test_rows_cover_a_signal_of_any_length(rows):
    feeds = [{"x": normal(2, 8, length)} for length in (1, 2, 3, 7, 8, 9, 17, 40, 101)]
    result = forced(signal_model(RESIDUAL, w=normal(8, 8, 3)), "conv1d", option=rows, feeds=feeds)
    assert op_counts(result)["Slice"] == 2 * int(rows)


@pytest.mark.parametrize("second", ["Conv(r, w)", "Conv<pads=[1, 1], strides=[2]>(r, w)"])
def test_convs_that_change_the_length_stay_in_one_row(second):
    model = signal_model(f"c = Conv<pads=[1, 1]>(x, w) r = Relu(c) y = {second}", w=normal(8, 8, 3))
    assert "Slice" not in ops(forced(model, "conv1d"))


def test_work_across_the_signal_ends_the_rows():
    nodes = "c = Conv<pads=[1, 1]>(x, w) s = Softmax(c) y = Conv<pads=[1, 1]>(s, w)"
    assert "Slice" not in ops(forced(signal_model(nodes, w=normal(8, 8, 3)), "conv1d"))


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        ((2, 2), "strides=[2, 2]"),
        ((4, 4), "strides=[2, 2], pads=[1, 1, 1, 1]"),
        ((3, 3), "strides=[2, 2], pads=[1, 0, 1, 1], output_padding=[1, 1]"),
        ((3, 5), "strides=[1, 3]"),
        ((4, 6), "strides=[2, 2], pads=[3, 2, 2, 5]"),
    ],
)
@pytest.mark.parametrize("outputs", [1, 8])
def test_conv_transpose_becomes_a_conv(kernel, geometry, outputs):
    weights = {"w": normal(8, outputs, *kernel), "b": normal(outputs)}
    model = image_model(f"y = ConvTranspose<{geometry}>(x, w, b)", **weights)
    assert "ConvTranspose" not in ops(forced(model, "conv-transpose"))


def test_conv_transpose_of_a_signal_becomes_a_conv():
    model = signal_model("y = ConvTranspose<strides=[4], pads=[2, 2]>(x, w, b)", w=normal(8, 8, 8))
    assert "ConvTranspose" not in ops(forced(model, "conv-transpose"))


def test_a_spelled_out_activation_between_two_conv_transposes_moves_whole():
    nodes = """t = ConvTranspose<strides=[2, 2]>(x, w) s = Sigmoid(t) r = Mul(t, s)
        y = ConvTranspose<strides=[2, 2]>(r, last)"""
    model = image_model(nodes, w=normal(8, 8, 2, 2), last=normal(8, 1, 2, 2))
    assert ops(forced(model, "conv-transpose")) == ["Conv", "Sigmoid", "Mul", "Conv", "DepthToSpace"]


def test_two_tiling_conv_transposes_shuffle_once():
    nodes = (
        "t = ConvTranspose<strides=[2, 2]>(x, w, b) r = Relu(t) y = ConvTranspose<strides=[2, 2]>(r, last)"
    )
    model = image_model(nodes, w=normal(8, 8, 2, 2), b=normal(8), last=normal(8, 1, 2, 2))
    assert ops(forced(model, "conv-transpose")) == ["Conv", "Relu", "Conv", "DepthToSpace"]


@pytest.mark.parametrize(
    "geometry",
    ["dilations=[2, 2]", "group=2", "strides=[2, 2], output_padding=[1, 1]", 'auto_pad="SAME_UPPER"'],
)
def test_unusual_conv_transposes_stay(geometry):
    model = image_model(f"y = ConvTranspose<{geometry}>(x, w)", w=normal(8, 4, 2, 2))
    assert_untouched(model, "conv-transpose")


def upsampled(conv="pads=[1, 1, 1, 1]", resize='mode="nearest"', factor=2.0):
    weights = {"w": normal(8, 8, 3, 3), "b": normal(8), "scales": [1.0, 1.0, factor, factor]}
    return image_model(f"u = Resize<{resize}>(x, , scales) y = Conv<{conv}>(u, w, b)", **weights)


@pytest.mark.parametrize("factor", [2.0, 4.0])
def test_a_conv_of_an_upsampled_image_runs_at_the_small_size(factor):
    feeds = [{"x": normal(2, 8, *size)} for size in [(1, 1), (1, 4), (5, 3)]]
    assert (8, 8, 3, 3) not in weight_shapes(forced(upsampled(factor=factor), "upsampled-conv", feeds=feeds))


@pytest.mark.parametrize(
    "change",
    [
        {"conv": "pads=[1, 0, 1, 0]"},
        {"conv": "pads=[1, 1, 1, 1], strides=[2, 2]"},
        {"resize": 'mode="linear"'},
        {"resize": 'coordinate_transformation_mode="align_corners", nearest_mode="floor"'},
        {"factor": 3.0},
    ],
)
def test_other_convs_of_upsampled_images_stay(change):
    assert_untouched(upsampled(**change), "upsampled-conv")


WIDE = {
    "up": normal(64, 128) / 8,
    "gate": normal(64, 128, seed=1) / 8,
    "down": normal(128, 64),
    "b": normal(128),
}
GATED = "u = MatMul(x, up) a = Add(u, b) g = MatMul(x, gate) s = Sigmoid(g) m = Mul(a, s) y = MatMul(m, down)"


def dense_model(nodes, rows="N, T", opset=17, **weights):
    return parse(f"(float[{rows}, 64] x) => (float[{rows}, C] y) {{ {nodes} }}", opset, **WIDE | weights)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("rows", ["N", "3", "N, T", "3, T", "N, H, W"])
def test_dense_layers_become_convs_for_any_number_of_rows(rows, opset):
    sizes = itertools.product(*([3] if size == "3" else [0, 1, 5] for size in rows.split(", ")))
    feeds = [{"x": normal(*size, 64)} for size in sizes]
    counts = op_counts(forced(dense_model(GATED, rows, opset), "dense-as-conv", feeds=feeds))
    assert (counts["MatMul"], counts["Conv"], counts["Transpose"]) == (0, 3, 2)


def test_gemm_becomes_a_conv():
    model = dense_model("y = Gemm<transB=1, alpha=0.5>(x, down, b)", "N")
    assert "Gemm" not in ops(forced(model, "dense-as-conv"))


@pytest.mark.parametrize("between", ["a = Softmax(u)", "a = Mul(u, each)"])
def test_work_across_rows_stays_outside_the_image(between):
    model = dense_model(f"u = MatMul(x, up) {between} y = MatMul(a, down)", "N, 3", each=normal(3, 1))
    assert op_counts(forced(model, "dense-as-conv"))["Transpose"] == 4


def test_work_with_a_scalar_stays_inside_the_image():
    model = dense_model("u = MatMul(x, up) a = Pow(u, two) y = MatMul(a, down)", two=2.0)
    assert op_counts(forced(model, "dense-as-conv"))["Transpose"] == 2


def test_small_layers_and_those_to_be_quantized_stay_dense():
    assert_untouched(dense_model("y = MatMul(x, up)", up=normal(64, 8)), "dense-as-conv")
    assert_untouched(dense_model(GATED), "dense-as-conv", precision="int8")
    vector = parse("(float[64] x) => (float[128] y) { y = MatMul(x, up) }", up=np.ones((64, 128), np.float32))
    assert_untouched(vector, "dense-as-conv")
