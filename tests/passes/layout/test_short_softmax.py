import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse


def model(nodes, classes, opset=17, scale=1):
    text = f"(float[N, 4, H, W] x) => (float[N, A, B, C] y) {{ c = Conv(x, w, b) {nodes} }}"
    return parse(text, opset, w=normal(classes, 4, 1, 1) * scale, b=normal(classes))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("scale", [1, 40])
@pytest.mark.parametrize(
    "nodes", ["y = Softmax<axis=1>(c)", "t = Transpose<perm=[0, 2, 3, 1]>(c) y = Softmax(t)"]
)
def test_a_short_axis_is_spelled_out_without_overflow(nodes, classes, scale):
    assert "Softmax" not in ops(forced(model(nodes, classes, scale=scale), "short-softmax"))


@pytest.mark.parametrize(
    ("nodes", "classes", "opset"),
    [
        ("y = Softmax<axis=1>(c)", 2, 11),  # there it spans all the axes from 1 on
        ("y = Softmax<axis=1>(c)", 17, 17),
        ("y = Softmax(c)", 2, 17),
    ],
)
def test_other_axes_stay(nodes, classes, opset):
    assert_untouched(model(nodes, classes, opset), "short-softmax")


def head(shares, outputs=1, opset=17, **weights):
    nodes = f"{shares} y = Conv(p, w, b)"
    text = f"(float[N, 4, 16, A] x) => (float[N, C, 4, A] y) {{ {nodes} }}"
    return parse(text, opset, w=normal(outputs, 16, 1, 1), b=normal(outputs), **weights)


BINS = "t = Transpose<perm=[0, 2, 1, 3]>(x) p = Softmax<axis=1>(t)"
SHARES = "e = Exp({}) s = ReduceSum<axes=[{}]>(e) d = Div(e, s) p = Transpose<perm=[0, 2, 1, 3]>(d)"
SHIFTED = "m = ReduceMax<axes=[{}]>(x) z = Sub(x, m) "


@pytest.mark.parametrize(("batch", "anchors", "scale"), [(2, 7, 1), (1, 1, 100), (0, 3, 1)])
def test_an_expectation_over_bins_divides_once(batch, anchors, scale):
    feeds = [{"x": normal(batch, 4, 16, anchors) * scale}]
    assert not {"Conv", "ReduceSum", "Softmax"} & {*ops(forced(head(BINS), "short-softmax", feeds=feeds))}


@pytest.mark.parametrize(
    ("shares", "outputs"),
    [
        (SHIFTED.format(2) + SHARES.format("z", 2), 2),
        (SHIFTED.format(2) + SHARES.format("z", 1), 1),
        (SHIFTED.format(3) + SHARES.format("z", 2), 1),
        (SHARES.format("x", 2), 1),
    ],
)
def test_other_weighted_sums_stay(shares, outputs):
    assert_untouched(head(shares, outputs, opset=11), "short-softmax")
