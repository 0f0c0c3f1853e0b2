import numpy as np
import pytest

import fuser
from tests.support import normal, parse

LAYERS = """(float[N,8] x) => (float[N,8] y) {
    a = MatMul(x, u)  b = Tanh(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w) }"""
WEIGHTS = {"u": normal(8, 8, seed=1), "v": normal(8, 8, seed=2), "w": normal(8, 8, seed=3)}


def layers(text=LAYERS, **changes):
    return parse(text, **WEIGHTS | changes)


def compare(a, b, **options):
    return fuser.compare(a, b, timed=False, **options)


def test_a_model_is_the_same_as_itself():
    found = compare(layers(), layers())
    assert found.passed and found.outputs["y"].error == 0 and found.divergence is None


def test_the_first_diverging_tensor_is_named():
    found = compare(layers(), layers(v=WEIGHTS["v"] * 1.1))
    assert not found.passed and found.outputs["y"].error == pytest.approx(0.1, rel=1e-3)
    assert (found.divergence.tensor, found.divergence.operator) == ("c", "MatMul")
    assert "expected" in found.outputs["y"].detail


def test_tensors_are_paired_whatever_their_names():
    renamed = """(float[N,8] x) => (float[N,8] y) {
        d = MatMul(x, u)  c = Tanh(d)  p = MatMul(c, v)  a = Relu(p)  y = MatMul(a, w) }"""
    assert compare(layers(), layers(renamed)).passed
    place = compare(layers(), layers(renamed, v=-WEIGHTS["v"])).divergence
    assert (place.tensor, place.counterpart) == ("p", "c")


def test_the_tolerance_decides():
    assert compare(layers(), layers(w=WEIGHTS["w"] * 1.01), tolerance=0.02).passed
    assert not compare(layers(), layers(w=WEIGHTS["w"] * 1.01), tolerance=0.005).passed


def test_a_metric_that_ignores_scale():
    assert compare(layers(), layers(w=WEIGHTS["w"] * 2), metric="cosine").passed
    assert not compare(layers(), layers(w=-WEIGHTS["w"]), metric="cosine").passed


def test_a_saturated_output_hides_nothing():
    text = """(float[N,8] x) => (float[N,8] y, float[N,8] z) {
        a = MatMul(x, u)  b = Add(a, low)  y = Sigmoid(b)  z = Neg(x) }"""
    a, b = (parse(text, u=sign * WEIGHTS["u"], low=-60.0) for sign in (1, -1))
    found = compare(a, b)
    assert not found.passed and "saturated" in found.failure and found.divergence.tensor == "a"
    assert compare(a, a).passed


def test_nan_is_a_difference():
    assert not compare(layers(), layers(w=WEIGHTS["w"] * np.float32("nan"))).passed


def test_a_model_that_only_runs_at_one_size_differs():
    a = parse("(float[N,8] x) => (float[N,8] y) { y = Relu(x) }")
    b = parse("(float[N,8] x) => (float[N,8] y) { r = Reshape(x, s)  y = Relu(r) }", s=[3, 8])
    found = compare(a, b, shape={"x": (3, 8)})
    assert not found.passed and "does not run" in found.failure


def test_a_model_of_fixed_size_is_compared_at_that_size():
    fixed = layers(LAYERS.replace("N", "3"))
    assert compare(layers(), fixed).passed and compare(fixed, layers()).passed
    assert not compare(layers(w=-WEIGHTS["w"]), fixed).passed


def test_random_operators_draw_the_same_numbers():
    model = parse("(float[4] x) => (float[4] y) { r = RandomNormalLike(x)  y = Add(x, r) }")
    assert compare(model, model).passed


def test_a_half_model_gets_the_budget_of_its_precision():
    half = "(float[N,8] x) => (float[N,8] y) { f = Cast<to=1>(u)  y = MatMul(x, f) }"
    full = parse("(float[N,8] x) => (float[N,8] y) { y = MatMul(x, u) }", u=WEIGHTS["u"])
    found = compare(full, parse(half, u=WEIGHTS["u"].astype(np.float16)))
    assert found.passed and found.metric == "auto" and found.outputs["y"].error > 0
    assert not compare(full, parse(half, u=WEIGHTS["v"].astype(np.float16))).passed


def test_the_speed_gate():
    found = fuser.compare(layers(), layers(), min_speedup=1000)
    assert found.same and not found.passed and found.latency.speedup < 1000
    assert fuser.compare(layers(), layers(), min_speedup=0.001).passed


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("(float[N,8] z) => (float[N,8] y) { y = Relu(z) }", r"inputs are \['x'\] and \['z'\]"),
        ("(float[N,8] x) => (int64[N,8] y) { y = Cast<to=7>(x) }", "'y' is float and int64"),
    ],
)
def test_different_interfaces_are_refused(other, cause):
    with pytest.raises(fuser.InputError, match=cause):
        compare(layers(), parse(other))


def test_weights_that_are_only_stored_in_int8_get_its_budget():
    a, b = (
        parse("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=normal(64, 64, seed=seed))
        for seed in (1, 2)
    )
    stored = fuser.optimize(a, precision="int8", tune=False).model
    assert stored.graph.node[0].op_type == "Cast"
    found = compare(a, stored)
    assert found.passed and found.metric == "auto"
    assert not compare(b, stored).passed


def test_an_error_of_just_the_tolerance_passes():
    text = "(float[N,8] x) => (float[N,8] y) { s = Sign(x)  y = Mul(s, k) }"
    assert compare(parse(text, k=1000.0), parse(text, k=1001.0)).passed
    assert not compare(parse(text, k=1000.0), parse(text, k=1002.0)).passed
