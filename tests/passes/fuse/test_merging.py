import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, op_counts, ops, parse

WEIGHTS = {
    "w": normal(8, 8, 3, 3),
    "point": normal(8, 8, 1, 1),
    "other": normal(8, 8, 1, 1, seed=1),
    "down": normal(2, 8, 1, 1),
    "bottleneck": normal(2, 8, 3, 3),
    "up": normal(8, 2, 1, 1),
    "each": normal(8, 1, 1, 1),
    "b": normal(8),
}
PADDED = "Conv<pads=[1, 1, 1, 1]>"


def image_model(nodes):
    return parse(f"(float[N, 8, H, W] x) => (float[N, C, A, B] y) {{ {nodes} }}", **WEIGHTS)


@pytest.mark.parametrize(
    "nodes",
    [
        f"c = {PADDED}(x, w, b) y = Conv(c, point, b)",
        f"c = Conv(x, point) y = {PADDED}(c, w, b)",
        "c = Conv(x, point, b) y = Conv<strides=[2, 2]>(c, w, b)",
        "c = Conv<group=8>(x, each, b) y = Conv(c, w)",
        "c = Conv(x, w) y = Conv<group=8>(c, each, b)",
        f"c = {PADDED}(x, w, b) d = Conv(x, point, b) y = Add(d, c)",
        f"c = {PADDED}(x, w, b) y = Add(c, x)",
        "c = Conv(x, point, b) d = Conv(x, down) y = Concat<axis=1>(c, d)",
    ],
)
def test_linear_layers_become_one(nodes):
    assert ops(forced(image_model(nodes), "merge-layers")) == ["Conv"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"c = Conv(x, point, b) y = {PADDED}(c, w)",
        f"c = Conv<group=8>(x, each, b) y = {PADDED}(c, w)",
        "c = Conv(x, w) y = Conv(c, w)",
        "c = Conv(x, down) y = Conv(c, up)",
        "c = Conv(x, bottleneck) y = Conv(c, up)",
        "c = Conv(x, point) r = Relu(c) y = Conv(r, other)",
        "c = Conv(x, point) d = Conv(c, other) y = Max(c, d)",
        f"c = {PADDED}(x, w) d = Conv(x, point) y = Concat<axis=1>(c, d)",
        "c = Conv(x, point) d = Conv(x, other) y = Concat<axis=2>(c, d)",
    ],
)
def test_layers_stay_apart_where_one_would_differ_or_cost_more(nodes):
    assert_untouched(image_model(nodes), "merge-layers")


def dense_model(nodes, outputs="float[N, T, 8] y"):
    weights = {name: normal(8, 8, seed=seed) for seed, name in enumerate("qkv")}
    return parse(f"(float[N, T, 8] x) => ({outputs}) {{ {nodes} }}", b=normal(8), **weights)


def test_two_matmuls_with_biases_become_one():
    model = dense_model("m = MatMul(x, q) a = Add(m, b) n = MatMul(a, k) y = Add(b, n)")
    assert ops(forced(model, "merge-layers")) == ["MatMul", "Add"]


def test_projections_of_one_tensor_merge():
    model = dense_model("a = MatMul(x, q) c = Add(a, b) d = MatMul(x, k) e = MatMul(x, v) y = Max(c, d, e)")
    result = forced(model, "merge-projections")
    assert weight_shapes(result, "MatMul") == [(8, 24)]
    assert op_counts(result)["Split"] == 1


def test_projections_of_different_tensors_stay():
    model = dense_model("a = MatMul(x, q) r = Relu(x) c = MatMul(r, k) y = Max(a, c)")
    assert_untouched(model, "merge-projections")


def test_convs_that_fill_a_block_are_not_merged_for_a_split():
    assert_untouched(image_model("c = Conv(x, point) d = Conv(x, other) y = Max(c, d)"), "merge-projections")
