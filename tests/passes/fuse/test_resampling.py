"""Work that moves before an upsampling or behind a pooling."""

import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, ops, parse

WEIGHTS = {
    "point": normal(4, 4, 1, 1),
    "w": normal(4, 4, 3, 3),
    "b": normal(4),
    "slopes": np.abs(normal(4, 1, 1)),
    "falling": -np.abs(normal(4, 1, 1)),
    "row": normal(12),
    "twice": [1.0, 1.0, 2.0, 2.0],
    "four": [1.0, 1.0, 4.0, 4.0],
    "halved": [1.0, 1.0, 0.5, 0.5],
    "roi": [0.0, 0.0, -0.5, -0.5, 1.0, 1.0, 1.5, 1.5],
}
POOL = "MaxPool<kernel_shape=[2, 2], strides=[2, 2]>"
AVERAGE = "AveragePool<kernel_shape=[2, 2], strides=[2, 2]"
CROPPED = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, twice)'
LINEAR = 'Resize<mode="linear">(x, , twice)'


def model(nodes, size="6, 6"):
    return parse(f"(float[N, 4, {size}] x) => (float[N, C, H, W] y) {{ {nodes} }}", 20, **WEIGHTS)


@pytest.mark.parametrize(
    "nodes",
    [
        "u = Resize(x, , twice) y = Conv(u, point, b)",
        f"u = {LINEAR} y = Conv(u, point, b)",
        "u = Resize(x, , twice) y = Relu(u)",
        "u = Resize(x, , twice) s = Sigmoid(u) y = Mul(u, s)",
        "u = Resize(x, , twice) r = Relu(x) v = Resize(r, , twice) y = Add(u, v)",
        "u = Resize(x, , twice) r = Relu(x) v = Resize(r, , twice) y = Concat<axis=1>(u, v)",
    ],
)
def test_upsampling_goes_last(nodes):
    result = forced(model(nodes), "before-upsampling")
    assert (ops(result)[-1], op_counts(result)["Resize"]) == ("Resize", 1)


def test_concatenated_upsamplings_share_their_common_factor():
    nodes = f"p = {POOL}(x) u = Resize(p, , four) v = Resize(x, , twice) y = Concat<axis=1>(u, v)"
    assert ops(forced(model(nodes), "before-upsampling")) == ["MaxPool", "Resize", "Concat", "Resize"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"u = {LINEAR} y = Relu(u)",
        "u = Resize(x, , twice) y = Conv(u, w)",
        "u = Resize(x, , twice) y = Conv<pads=[1, 1, 1, 1]>(u, point, b)",
        "u = Resize(x, , halved) y = Conv(u, point)",
        "u = Resize(x, , twice) y = Mul(u, row)",
        f"u = {CROPPED} y = Conv(u, point, b)",
        "u = Resize(x, , twice) r = Relu(x) v = Resize(r, , twice) y = Concat<axis=2>(u, v)",
    ],
)
def test_work_that_does_not_commute_stays_behind_the_upsampling(nodes):
    assert_untouched(model(nodes), "before-upsampling")


@pytest.mark.parametrize(
    ("nodes", "pool"),
    [
        (f"a = Sigmoid(x) y = {POOL}(a)", "MaxPool"),
        (f"t = Tanh(x) a = PRelu(t, slopes) y = {POOL}(a)", "MaxPool"),
        ("a = Conv(x, point, b) y = GlobalAveragePool(a)", "GlobalAveragePool"),
        (f"a = Conv(x, point, b) y = {AVERAGE}>(a)", "AveragePool"),
        (f"a = Conv(x, point, b) y = {AVERAGE}, count_include_pad=1>(a)", "AveragePool"),
        (f"a = Conv(x, point, b) y = {AVERAGE}, pads=[1, 1, 0, 1], ceil_mode=1>(a)", "AveragePool"),
    ],
)
def test_pooling_goes_first(nodes, pool):
    assert ops(forced(model(nodes), "after-pooling"))[0] == pool


@pytest.mark.parametrize(
    ("conv", "window", "first"),
    [
        ("Conv(x, point)", ", count_include_pad=1", "AveragePool"),
        ("Conv(x, point)", ", count_include_pad=1, pads=[1, 1, 1, 1]", "AveragePool"),
        ("Conv(x, point, b)", "", "AveragePool"),
        ("Conv(x, point, b)", ", count_include_pad=1", "Conv"),
        ("Conv(x, point, b)", ", dilations=[3, 3], pads=[1, 1, 1, 1]", "Conv"),
    ],
)
def test_a_bias_stays_before_a_window_that_may_be_larger_than_the_image(conv, window, first):
    pooled = model(f"a = {conv} p = {AVERAGE}{window}>(a) r = Relu(p) y = Conv(r, point)", "H, W")
    assert ops(forced(pooled, "after-pooling"))[0] == first


def test_a_conv_stays_before_a_pool_that_may_leave_no_pixels():
    nodes = "a = Conv(x, point) y = AveragePool<kernel_shape=[3, 3], strides=[2, 2]>(a)"
    assert_untouched(model(nodes, "H, W"), "after-pooling")


@pytest.mark.parametrize("activation", ["Gelu", "HardSwish", "Mish"])
def test_an_activation_with_one_valley_needs_only_the_extremes(activation):
    shifted = model(f"t = Tanh(x) s = Sub(t, slopes) a = {activation}(s) y = GlobalMaxPool(a)")
    negative = {"x": -np.abs(normal(2, 4, 6, 6))}
    result = forced(shifted, "after-pooling", feeds=[negative, {"x": normal(2, 4, 6, 6)}])
    assert op_counts(result)["ReduceMin"] == 1


@pytest.mark.parametrize(
    "nodes",
    [
        f"a = PRelu(x, falling) y = {POOL}(a)",
        f"a = LeakyRelu<alpha=-0.5>(x) y = {POOL}(a)",
        f"a = Gelu(x) y = {POOL}(a)",
        f"a = PRelu(x, slopes) y = {POOL}(a)",  # x may be -inf
        "a = Sigmoid(x) y = GlobalAveragePool(a)",
        "a = Conv(x, w) y = GlobalAveragePool(a)",
        "a = Conv(x, point) y = GlobalMaxPool(a)",
        f"a = Conv(x, point, b) y = {AVERAGE}, pads=[1, 1, 1, 1], count_include_pad=1>(a)",
        f"a = Conv(x, point, b) y = {AVERAGE}, ceil_mode=1, count_include_pad=1>(a)",
        "a = Conv(x, point, b) y = AveragePool<kernel_shape=[2, 2]>(a)",
    ],
)
def test_work_that_does_not_commute_stays_before_the_pooling(nodes):
    assert_untouched(model(nodes), "after-pooling")
