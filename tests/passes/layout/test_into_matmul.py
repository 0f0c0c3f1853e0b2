import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse


def reduction(node, shape="N, 64, 70", output="N, A, B"):
    return parse(f"(float[{shape}] x) => (float[{output}] y) {{ y = {node} }}", 11)


def wide_layer(bias, inputs=4, shape="N, T"):
    text = f"(float[{shape}, {inputs}] x) => (float[{shape}, 64] y) {{ m = MatMul(x, w)  y = Add(b, m) }}"
    return parse(text, w=normal(inputs, 64), b=bias)


@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize(("batch", "expansion"), [("2", []), ("N", ["Shape", "Slice", "Concat", "Expand"])])
def test_rows_are_summed_by_a_matmul(op_type, batch, expansion):
    kept = reduction(f"{op_type}<axes=[-2]>(x)", f"{batch}, 64, 70", f"{batch}, A, B")
    assert ops(forced(kept, "into-matmul")) == [*expansion, "MatMul"]
    flat = reduction(f"{op_type}<axes=[1], keepdims=0>(x)", f"{batch}, 64, 70", f"{batch}, B")
    assert ops(forced(flat, "into-matmul")) == [*expansion, "MatMul", "Squeeze"]


@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean"])
def test_rows_of_an_empty_batch_are_summed(op_type):
    flat = reduction(f"{op_type}<axes=[1], keepdims=0>(x)", output="N, B")
    assert "MatMul" in ops(forced(flat, "into-matmul", feeds=[{"x": normal(0, 64, 70)}]))


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("[2]", "N, 64, 70"), ("[1, 2]", "N, 64, 70"), ("[1]", "N, T, 70"), ("[1]", "N, 8, 70")],
)
def test_other_sums_stay(axes, shape):
    assert_untouched(reduction(f"ReduceSum<axes={axes}>(x)", shape), "into-matmul")


def test_a_wide_layers_bias_becomes_a_row_of_weights():
    assert ops(forced(wide_layer(normal(64)), "into-matmul")) == ["Pad", "MatMul"]


@pytest.mark.parametrize(
    "model",
    [
        wide_layer(normal(64), inputs=8),
        wide_layer(normal(64), shape="N"),
        wide_layer(normal(3, 64), shape="N, 3"),
        wide_layer(np.full(64, -np.inf, np.float32)),
    ],
    ids=["narrow", "a Gemm", "by position", "a mask"],
)
def test_other_biases_stay(model):
    assert_untouched(model, "into-matmul")
