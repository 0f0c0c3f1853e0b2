import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, parse


def model(nodes):
    text = f"(float[N, 8, H, W] x) => (float[N, 8, A, B] y) {{ {nodes} }}"
    return parse(text, w=normal(8, 8, 1, 1))


@pytest.mark.parametrize("branch", ["d = Conv(x, w)", "c = Conv(x, w) r = Relu(c) d = Conv(r, w)"])
def test_a_skip_connection_enters_the_layout_once(branch):
    blocks = f"{branch} s = Add(x, d) e = Conv(s, w) t = Add(e, s) y = Conv(t, w)"
    feeds = [{"x": normal(*size)} for size in [(2, 8, 1, 1), (1, 8, 3, 5), (0, 8, 2, 2)]]
    assert weight_shapes(forced(model(blocks), "skip-connections", feeds=feeds)).count((8, 1, 1, 1)) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "d = Conv(x, w) y = Add(d, x)",
        "c = Conv(x, w) d = Conv(c, w) s = Add(d, c) y = Conv(s, w)",
        "e = Exp(x) d = Conv(e, w) s = Add(d, x) y = Conv(s, w)",  # x may be empty as far as a Conv shows
        "d = Conv<strides=[9, 9]>(x, w) s = Add(d, x) y = Conv(s, w)",
    ],
)
def test_other_sums_stay(nodes):
    assert_untouched(model(nodes), "skip-connections")
