import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse


def conv1d(gemm="Gemm(rows, w, b)", sizes="batch, length", rows=(-1, 6), outputs=""):
    return parse(
        f"""(float[B,S,6] x) => (float[P,Q,6] y{outputs}) {{
            rows = Reshape(x, flat)  g = {gemm}  batch = Shape<end=1>(x)  length = Shape<start=1, end=2>(x)
            back = Concat<axis=0>({sizes}, six)  y = Reshape<allowzero=1>(g, back) }}""",
        flat=list(rows),
        six=[6],
        w=normal(6, 6),
        b=normal(6),
    )


@pytest.mark.parametrize(
    "gemm", ["Gemm(rows, w, b)", "Gemm<transB=1>(rows, w, b)", "Gemm<alpha=2.0, beta=0.5>(rows, w, b)"]
)
def test_the_reshapes_go(gemm):
    feeds = [{"x": normal(2, 3, 6)}, {"x": normal(1, 1, 6)}]
    assert ops(forced(conv1d(gemm), "flat-gemm", feeds=feeds)) == ["MatMul", "Add"]


@pytest.mark.parametrize(
    "model",
    [
        conv1d(sizes="length, batch"),
        conv1d("Gemm<transA=1>(rows, w, b)", rows=(6, -1)),
        conv1d(outputs=", float[R,6] g"),
    ],
    ids=["other axes", "transposed rows", "rows are an output"],
)
def test_left_alone(model):
    assert_untouched(model, "flat-gemm")
