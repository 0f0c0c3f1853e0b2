import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse

CENTRE = "m = ReduceMean(x, last) c = Sub(x, m) "
SCALE = "p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, tiny) s = Sqrt(e) n = Div(c, s) g = Mul(n, gain) "
LAYER_NORM = CENTRE + SCALE + "y = Add(g, b)"


def model(nodes, opset=18, **weights):
    usual = {"last": [-1], "first": [1], "two": 2.0, "tiny": 1e-5, "gain": normal(6), "b": normal(6, seed=1)}
    text = f"(float[N, 6, 6] x) => (float[N, 6, 6] y) {{ {nodes} }}"
    return parse(text, opset, w=normal(6, 6), **usual | weights)


def test_a_spelled_layer_norm_becomes_one_operator():
    assert ops(forced(model(LAYER_NORM), "norms")) == ["LayerNormalization"]


def test_rms_norm_needs_its_opset():
    nodes = "c = Abs(x) " + SCALE + "y = Abs(g)"
    assert ops(forced(model(nodes, 23), "norms")) == ["Abs", "RMSNormalization", "Abs"]
    assert_untouched(model(nodes), "norms")


@pytest.mark.parametrize("change", [{"last": [1]}, {"tiny": abs(normal(6))}, {"gain": normal(6, 1)}])
def test_other_axes_epsilons_and_scales_stay(change):
    assert_untouched(model(LAYER_NORM, **change), "norms")


def test_the_affine_goes_into_the_next_layer():
    nodes = "n = LayerNormalization(x, gain, b) m = MatMul(n, w) y = Add(m, b)"
    assert len(forced(model(nodes), "norms").graph.node[0].input) == 2


def test_the_affine_stays_for_a_residual():
    nodes = "n = LayerNormalization(x, gain, b) m = MatMul(n, w) a = Add(m, b) y = Add(a, n)"
    assert_untouched(model(nodes), "norms")
