import re

import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, parse

WEIGHTS = {
    "square": normal(8, 8, 3, 3) / 8,
    "w": normal(8, 8, 1, 1),
    "v": normal(8, 8, 1, 1, seed=1),
    "b": normal(8),
    "scale": normal(8, 1, 1),
    "rows": normal(6, 1),
}
BLOCK = "c = Conv<pads=[1, 1, 1, 1]>(x, square, b) r = Relu(c) d = Conv(r, w, b) s = Add(d, x) a = Relu(s)"
SKIPPING = "Conv<strides=[2, 2]>"


def model(nodes, size="H, W", outputs="float[N, C, A, B] y"):
    used = {name: WEIGHTS[name] for name in re.findall(r"\w+", nodes) if name in WEIGHTS}
    return parse(f"(float[N, 8, {size}] x) => ({outputs}) {{ {nodes} }}", **used)


def strides(result):
    convs = (node for node in result.graph.node if node.op_type == "Conv")
    return [
        next(([*each.ints] for each in node.attribute if each.name == "strides"), [1, 1]) for node in convs
    ]


def hoisted(nodes):
    feeds = [{"x": normal(2, 8, *size)} for size in [(1, 1), (2, 3), (7, 4), (12, 13)]]
    return strides(forced(model(nodes), "hoist-strides", feeds=feeds))


def test_a_residual_block_computes_only_the_pixels_that_are_read():
    found = hoisted(f"{BLOCK} p = {SKIPPING}(a, w) q = {SKIPPING}(a, v, b) y = Mul(p, q)")
    assert sorted(found) == [[1, 1]] * 3 + [[2, 2]] * 2  # the 3x3 Conv and the skip connection


def test_strides_multiply():
    nodes = "c = Conv<pads=[2, 0, 1, 3], strides=[2, 3]>(x, square) a = Mul(c, scale)"
    assert hoisted(f"{nodes} y = Conv<strides=[3, 1]>(a, w)") == [[6, 3], [1, 1]]


@pytest.mark.parametrize(
    "nodes",
    [
        f"{BLOCK} y = {SKIPPING}(a, square)",
        f"{BLOCK} y = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(a, w)",
        f"{BLOCK} p = Conv<strides=[2, 1]>(a, w) q = Conv(a, v) y = Concat<axis=2>(p, q)",
        f"c = Conv(x, w) a = Mul(c, rows) y = {SKIPPING}(a, v)",
        f"c = Conv(x, w) a = Softmax(c) y = {SKIPPING}(a, v)",
        f'c = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, square) y = {SKIPPING}(c, v)',
        f"a = Relu(x) y = {SKIPPING}(a, v)",
    ],
)
def test_pixels_that_may_be_needed_are_computed(nodes):
    assert_untouched(model(nodes, "6, 6"), "hoist-strides")


def test_an_output_keeps_its_pixels():
    outputs = "float[N, C, A, B] y, float[N, C, H, W] a"
    assert_untouched(model(f"{BLOCK} y = {SKIPPING}(a, w)", outputs=outputs), "hoist-strides")
