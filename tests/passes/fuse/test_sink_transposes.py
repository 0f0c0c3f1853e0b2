import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, ops, parse

LAST, FIRST = "Transpose<perm=[0, 2, 3, 1]>", "Transpose<perm=[0, 3, 1, 2]>"
WEIGHTS = {"w": normal(4, 4, 1, 1), "b": normal(4), "map": normal(3, 5, 1), "pads": [0, 1, 2, 0, 0, 0, 1, 0]}


def model(nodes, output="float[N, C, H, W] y", **weights):
    text = f"(float[N, 4, 3, 5] x) => ({output}) {{ c = Conv(x, w) t = {LAST}(c) {nodes} }}"
    return parse(text, **WEIGHTS, **weights)


@pytest.mark.parametrize(
    "between",
    [
        "a = PRelu(t, b)",
        "a = Mul(t, map)",
        "s = Sigmoid(t) a = Mul(s, t)",
        "r = Relu(t) a = Add(r, t)",
        "r = Relu(t) a = Concat<axis=-1>(r, t)",
        "a = Pad(t, pads)",
        "a = ReduceMean<axes=[1, 2]>(t)",
    ],
)
def test_transposes_around_work_cancel(between):
    result = forced(model(f"{between} y = {FIRST}(a)"), "simplify", "sink-transposes")
    assert "Transpose" not in op_counts(result)


def test_a_transpose_before_a_dense_layer_goes_into_its_weights():
    dense = model("f = Flatten(t) y = MatMul(f, rows)", "float[N, 2] y", rows=normal(60, 2))
    assert "Transpose" not in op_counts(forced(dense, "sink-transposes"))


def test_work_along_an_axis_keeps_its_transposes():
    assert_untouched(model(f"s = Softmax(t) y = {FIRST}(s)"), "sink-transposes")


def test_unlike_transposes_stay():
    nodes = "u = Transpose<perm=[0, 3, 2, 1]>(c) y = Add(t, u)"
    text = f"(float[N, 4, 3, 3] x) => (float[N, 3, 3, 4] y) {{ c = Conv(x, w) t = {LAST}(c) {nodes} }}"
    assert_untouched(parse(text, **WEIGHTS), "sink-transposes")


def test_a_transpose_that_others_need_is_not_doubled():
    assert_untouched(
        model(
            "r = Relu(t) s = Softmax(t) y = MatMul(r, dense) z = Neg(s)",
            "float[N, C, H, W] y, float[N, C, H, W] z",
            dense=normal(4, 4),
        ),
        "sink-transposes",
    )


def test_a_squeeze_sinks_below_a_global_pool():
    text = """(float[N, 4, 1, T] x) => (float[N, 4, 1] y) {
        c = Conv(x, w) s = Squeeze(c, axes) y = GlobalAveragePool(s) }"""
    result = forced(parse(text, w=WEIGHTS["w"], axes=[2]), "sink-transposes")
    assert ops(result) == ["Conv", "GlobalAveragePool", "Squeeze"]
