import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse

NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "three": 3.0, "five": 5.0, "six": 6.0, "sixth": 1 / 6}
NUMBERS |= {"root": 2**0.5, "slope": (2 / np.pi) ** 0.5, "cubic": 0.044715}
RAMP = "a = Add(x, three) c = Clip(a, zero, six) "
ERF = "d = Div(x, root) e = Erf(d) g = Add(e, one) "
TANH = "p = Pow(x, three) q = Mul(cubic, p) r = Add(x, q) s = Mul(r, slope) t = Tanh(s) g = Add(one, t) "


def model(nodes, opset=20, outputs="float[N, 4] y", **weights):
    return parse(f"(float[N, 4] x) => ({outputs}) {{ {nodes} }}", opset, **NUMBERS, **weights)


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        (RAMP + "m = Mul(x, c) y = Div(m, six)", "HardSwish"),
        (RAMP + "m = Mul(c, sixth) y = Mul(m, x)", "HardSwish"),
        ("h = HardSigmoid<alpha=0.16666667, beta=0.5>(x) y = Mul(h, x)", "HardSwish"),
        (RAMP + "y = Div(c, six)", "HardSigmoid"),
        ("m = Mul(x, half) a = Add(m, half) y = Clip(a, zero, one)", "HardSigmoid"),
        (ERF + "m = Mul(x, g) y = Mul(m, half)", "Gelu"),
        (ERF + "m = Mul(half, x) y = Mul(g, m)", "Gelu"),
        (TANH + "m = Mul(x, half) y = Mul(m, g)", "Gelu"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "Mish"),
        ("r = Relu(x) y = Min(r, six)", "Clip"),
        ("m = Min(six, x) y = Max(m, zero)", "Clip"),
        ("m = Min(x, six) y = Relu(m)", "Clip"),
        ("y = Max(zero, x)", "Relu"),
        ("y = PRelu(x, half)", "LeakyRelu"),
    ],
)
def test_every_spelling_becomes_one_operator(nodes, wanted):
    assert ops(forced(model(nodes), "activations")) == [wanted]


def test_an_old_opset_gets_the_form_that_the_runtime_fuses():
    result = forced(model(RAMP + "m = Mul(x, c) y = Div(m, six)", 13), "activations")
    assert ops(result) == ["HardSigmoid", "Mul"]


def test_a_negation_stays_as_a_gain():
    negated = model(ERF + "n = Neg(x) m = Mul(n, g) y = Mul(m, half)")
    assert ops(forced(negated, "activations")) == ["Gelu", "Mul"]


def test_a_missing_division_stays_as_a_gain():
    assert ops(forced(model(RAMP + "y = Mul(x, c)"), "activations")) == ["HardSwish", "Mul"]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, three) c = Clip(a, zero, five) m = Mul(x, c) y = Div(m, six)",
        "d = Div(x, three) e = Erf(d) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)",
        "n = Abs(x) s = Softplus(n) t = Tanh(s) y = Mul(x, t)",
        "m = Max(x, six) y = Min(m, one)",
        "r = Relu(x) y = Min(r, each)",
        "y = PRelu(x, each)",
    ],
)
def test_a_look_alike_stays(nodes):
    assert_untouched(model(nodes, each=normal(4)), "activations")


def test_an_inner_value_that_is_an_output_keeps_the_spelling():
    both = model(ERF + "m = Mul(x, g) y = Mul(m, half)", outputs="float[N, 4] y, float[N, 4] e")
    assert_untouched(both, "activations")
