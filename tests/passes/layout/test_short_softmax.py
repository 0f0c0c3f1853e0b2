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
