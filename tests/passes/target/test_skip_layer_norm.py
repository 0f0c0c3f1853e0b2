import numpy as np
import pytest

import fuser
from tests.choices import assert_untouched
from tests.support import normal, ops, parse, random_feeds, rewritten

PLAIN = "s = Add(x, skip) y = LayerNormalization<epsilon=0.01>(s, g, b)"


def block(nodes=PLAIN, skip="5,5,8", outputs=""):
    return parse(
        f"(float[5,5,8] x, float[{skip}] skip) => (float[B,S,8] y{outputs}) {{ {nodes} }}",
        **{"g": normal(8), "b": normal(8, seed=1), "bias": normal(8, seed=2)},
    )


@pytest.mark.parametrize(
    "nodes",
    [
        PLAIN,
        "s = Add(x, skip) y = LayerNormalization(s, g)",
        "a = Add(bias, x) s = Add(a, skip) y = LayerNormalization(s, g, b)",
    ],
    ids=["plain", "no shift", "bias"],
)
def test_fused(nodes, fused):
    assert ops(fused(block(nodes), "skip-layer-norm")) == ["SkipLayerNormalization"]


def test_the_sum_goes_on_to_the_next_block(fused):
    nodes = "a = Add(x, bias) s = Add(a, skip) r = Relu(s) n = LayerNormalization(s, g, b) y = Add(n, r)"
    assert ops(fused(block(nodes), "skip-layer-norm")) == ["SkipLayerNormalization", "Relu", "Add"]


def test_a_large_mean_does_not_cancel_the_variance(fused):
    model = block()
    feeds = random_feeds(model)
    feeds["x"] += 200
    assert ops(fused(model, "skip-layer-norm", feeds=feeds)) == ["SkipLayerNormalization"]


@pytest.mark.parametrize(
    "model",
    [
        block(skip="5,1,8"),
        block("s = Add(x, skip) y, mean = LayerNormalization(s, g)", outputs=", float[B,S,1] mean"),
        block("s = Add(x, skip) m = ReduceMax<axes=[0,1], keepdims=0>(s) y = LayerNormalization(s, m)"),
    ],
    ids=["broadcast", "mean is an output", "computed scale"],
)
def test_left_alone(model, fused):
    assert ops(fused(model, "skip-layer-norm")) == ops(model)


def test_it_is_a_choice_that_is_off_until_timed():
    assert ops(rewritten(block(), "skip-layer-norm", target="cpu")) == ["Add", "LayerNormalization"]


def test_a_norm_over_two_axes_is_not_offered():
    # Not run, because onnxruntime's own fusion overlooks the axis and gets this model wrong.
    model = block("s = Add(x, skip) y = LayerNormalization<axis=1>(s, g)")
    result = fuser.optimize(model, passes="skip-layer-norm", target="cpu", verify=False, tune=False)
    assert not result.report.decisions


def test_float64_has_a_kernel_that_no_model_can_load():
    text = f"(double[5,5,8] x, double[5,5,8] skip) => (double[5,5,8] y) {{ {PLAIN} }}"
    assert_untouched(parse(text, g=np.ones(8), b=np.ones(8)), "skip-layer-norm", target="cpu")
