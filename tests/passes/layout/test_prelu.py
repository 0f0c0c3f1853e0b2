import numpy as np
import pytest

from tests.choices import assert_untouched, forced, rewritten_with
from tests.support import normal, ops, parse, run

SLOPES = {
    "gentle": np.linspace(0, 0.9, 8),
    "falling": np.linspace(-1.3, 0.9, 8),
    "steep": np.linspace(-1.3, 1.7, 8),
}


def model(slope, after="y = Abs(p)", before="c = Conv(x, w, b)", outputs=""):
    text = (
        f"(float[N, 8, 7, 7] x) => (float[N, 8, H, W] y {outputs}) {{ {before} p = PRelu(c, slope) {after} }}"
    )
    return parse(text, w=normal(8, 8, 3, 3), b=normal(8), slope=slope.astype(np.float32))


@pytest.mark.parametrize("kind", SLOPES)
def test_slopes_per_channel_become_convs(kind):
    assert "PRelu" not in ops(forced(model(SLOPES[kind].reshape(8, 1, 1)), "prelu"))


@pytest.mark.parametrize("kind", SLOPES)
@pytest.mark.parametrize(
    "window", ["kernel_shape=[2, 2], ceil_mode=1", "kernel_shape=[3, 3], pads=[1, 1, 1, 1]"]
)
def test_a_max_pool_goes_first_whatever_the_slopes(kind, window):
    pooled = model(SLOPES[kind].reshape(1, 8, 1, 1), f"y = MaxPool<{window}, strides=[2, 2]>(p)")
    assert ops(forced(pooled, "prelu"))[:2] == ["Conv", "MaxPool"]


def test_a_pool_that_gives_indices_stays_last():
    after = "y, i = MaxPool<kernel_shape=[2, 2]>(p)"
    pooled = model(SLOPES["gentle"].reshape(8, 1, 1) + 0.1, after, outputs=", int64[N, 8, H, W] i")
    assert ops(forced(pooled, "prelu"))[-1] == "MaxPool"


@pytest.mark.parametrize("slope", [normal(8, 5, 5), normal(5), normal(8, 1, 1) * 1e4])
def test_slopes_per_element_and_huge_ones_stay(slope):
    assert_untouched(model(slope), "prelu")


def test_a_prelu_far_from_any_conv_stays():
    assert_untouched(model(normal(8, 1, 1), before="c = Softmax(x)"), "prelu")


def floored(after="y = Identity(a)", slope=0.2, floor=-0.4, ceiling=np.inf):
    nodes = f"c = Conv(x, w, b) l = LeakyRelu<alpha={slope}>(c) a = Clip(l, floor, ceiling) {after}"
    bias = np.array([np.inf, -np.inf, 0, 1, -1, 2, -2, 0], np.float32)
    text = f"(float[N, 8, H, W] x) => (float[N, 8, A, B] y) {{ {nodes} }}"
    return parse(text, w=normal(8, 8, 1, 1), b=bias, floor=floor, ceiling=ceiling)


@pytest.mark.parametrize(
    "after", ["y = Identity(a)", "y = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(a)"]
)
def test_a_leaky_relu_with_a_floor_is_two_relus(after):
    assert not {"LeakyRelu", "Clip"} & {*ops(forced(floored(after), "prelu"))}


@pytest.mark.parametrize(
    "change", [{"slope": 1.5}, {"slope": -0.2}, {"floor": 0.5}, {"floor": -100.0}, {"ceiling": 6.0}]
)
def test_other_slopes_and_bounds_stay(change):
    assert_untouched(floored(**change), "prelu")


@pytest.mark.parametrize(
    "nodes",
    [
        "p = PRelu(c, slope) y = MaxPool<kernel_shape=[2, 2]>(p)",
        "l = LeakyRelu<alpha=0.2>(c) a = Clip(l, floor, ceiling) y = MaxPool<kernel_shape=[2, 2]>(a)",
        "p = MaxPool<kernel_shape=[2, 2]>(c) y = PRelu(p, slope)",
        "p = Resize(c, , halved) y = PRelu(p, slope)",
    ],
)
def test_no_conv_goes_where_a_small_image_has_no_pixels_left(nodes):
    text = f"(float[N, 8, H, W] x) => (float[N, 8, A, B] y) {{ c = Conv(x, w) {nodes} }}"
    numbers = {"floor": -0.4, "ceiling": np.inf, "halved": [1.0, 1.0, 0.5, 0.5]}
    original = parse(text, w=normal(8, 8, 1, 1), slope=normal(8, 1, 1), **numbers)
    result = rewritten_with(original, ["prelu"], None, {})
    assert run(result, {"x": normal(1, 8, 1, 4)})[0].shape[2] == 0
