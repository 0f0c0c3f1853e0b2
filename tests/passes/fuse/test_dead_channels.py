import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, parse


def model(between, second="Conv", *, zero_rows=20, zero_columns=0, bias=1.0, outputs=""):
    first, last = normal(40, 4, 1, 1), normal(4, 40, 3, 3)
    first[:zero_rows], last[:, :zero_columns] = 0, 0
    weights = {"first": first, "last": last, "b": normal(40) * bias, "each": normal(40, 1, 3, 3)}
    nodes = f"c = Conv(x, first, b) {between} y = {second}(a, last)"
    return parse(f"(float[N, 4, H, W] x) => (float[N, 4, A, B] y {outputs}) {{ {nodes} }}", 20, **weights)


@pytest.mark.parametrize(
    "between", ["a = Relu(c)", "a = Gelu(c)", "s = Sigmoid(c) a = Mul(c, s)", "a = Conv<group=40>(c, each)"]
)
def test_constant_channels_go_into_the_next_bias(between):
    shapes = weight_shapes(forced(model(between), "dead-channels"))
    assert (shapes[0], shapes[-1]) == ((32, 4, 1, 1), (4, 32, 3, 3))


def test_unread_channels_go():
    result = forced(model("a = Tanh(c)", zero_rows=0, zero_columns=30), "dead-channels")
    assert weight_shapes(result) == [(16, 4, 1, 1), (4, 16, 3, 3)]


def test_only_zero_channels_go_before_a_padded_conv():
    padded = "Conv<pads=[1, 1, 1, 1]>"
    assert_untouched(model("a = Tanh(c)", padded), "dead-channels")
    assert_untouched(model("a = Sigmoid(c)", padded, bias=0), "dead-channels")
    assert weight_shapes(forced(model("a = Tanh(c)", padded, bias=0), "dead-channels"))[0] == (32, 4, 1, 1)


@pytest.mark.parametrize(
    "between", ["a = Softmax<axis=1>(c)", "a = Conv<group=40, pads=[1, 1, 1, 1]>(c, each)"]
)
def test_channels_stay_where_they_matter_or_vary(between):
    assert_untouched(model(between), "dead-channels")


def test_channels_stay_if_they_are_an_output():
    assert_untouched(model("a = Relu(c)", outputs=", float[N, 40, H, W] a"), "dead-channels")
