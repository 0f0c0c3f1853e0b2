import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, parse

ALONE = "y = Conv<group={groups}, pads=[1, 1, 1, 1], strides=[2, 1]>(x, w, b)"
GATED = """c = Conv(x, first) r = Relu(c) g = Conv<group={groups}, pads=[1, 1, 1, 1]>(r, w, b)
    p = GlobalAveragePool(g) q = Conv(p, first) s = Sigmoid(q) m = Mul(g, s) y = Conv(m, first)"""


def model(nodes, groups, inputs, outputs):
    channels = groups * inputs
    text = f"(float[N, {channels}, H, W] x) => (float[N, C, A, B] y) {{ {nodes.format(groups=groups)} }}"
    weights = {"w": normal(groups * outputs, inputs, 3, 3), "b": normal(groups * outputs)}
    return parse(
        text, **weights, **({"first": normal(channels, channels, 1, 1) / 8} if "first" in nodes else {})
    )


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "block", "shape"),
    [
        (6, 4, 4, "8", (24, 8)),
        (8, 4, 4, "16", (32, 16)),
        (2, 8, 8, "16", (16, 16)),
        (4, 24, 8, "16", (32, 48)),
        (8, 1, 2, "8", (16, 8)),
    ],
)
def test_groups_merge_into_whole_blocks(groups, inputs, outputs, block, shape):
    feeds = [{"x": normal(2, groups * inputs, *size)} for size in [(1, 1), (5, 4)]]
    result = forced(model(ALONE, groups, inputs, outputs), "widen-groups", option=block, feeds=feeds)
    assert weight_shapes(result) == [(*shape, 3, 3)]


def test_an_odd_group_gets_an_idle_neighbour():
    shapes = weight_shapes(forced(model(GATED, 3, 8, 8), "widen-groups"))
    assert shapes == [(32, 24, 1, 1), (32, 16, 3, 3), (32, 32, 1, 1), (24, 32, 1, 1)]


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(3, 8, 8), (2, 16, 32), (16, 1, 1), (1, 4, 4)])
def test_groups_stay_if_they_are_blocked_or_cannot_be_paired(groups, inputs, outputs):
    assert_untouched(model(ALONE, groups, inputs, outputs), "widen-groups")


def test_groups_to_be_quantized_stay():
    assert_untouched(model(ALONE, 8, 4, 4), "widen-groups", precision="int8")
