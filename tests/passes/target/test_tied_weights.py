import numpy as np
import pytest

from tests.choices import assert_untouched
from tests.support import normal, parse, rewritten

TABLE = normal(128, 64)


def language_model(head):
    text = "(int64[B, S] ids) => (float[B, S, 128] y) { x = Gather(table, ids)  y = MatMul(x, head) }"
    return parse(text, table=TABLE, head=head)


def test_a_transposed_table_is_stored_once():
    result = rewritten(language_model(TABLE.T), feeds={"ids": np.array([[3, 127, 0]])})
    assert [tensor.name for tensor in result.graph.initializer] == ["table"]


@pytest.mark.parametrize("place", [(0, 0), (-1, -1)])
def test_a_matrix_that_differs_anywhere_stays(place):
    head = TABLE.T.copy()
    head[place] += 1e-3
    assert_untouched(language_model(head), "tied-weights")


@pytest.mark.parametrize(
    "work",
    [
        "n = Mul(x, three)  r = Relu(n)  y = MatMul(r, head)",
        "r = Add(x, z)  n = Mul(r, three)  y = MatMul(n, head)",
        "n = LayerNormalization(x, gain)  y = MatMul(n, head)",
        "p = MatMul(x, head)  y = Mul(p, three)",
        "n = MatMul(x, w)  y = MatMul(n, head)",
    ],
    ids=["scaled rows", "scaled input", "norm", "scaled logits", "layer"],
)
def test_nothing_is_folded_into_either_copy(work):
    table = normal(5000, 64)
    model = parse(
        f"(int64[B, S] ids, float[B, S, 64] z) => (float[B, S, 5000] y) {{ x = Gather(table, ids)  {work} }}",
        **{"table": table, "head": table.T, "three": 3.0, "gain": normal(64), "w": normal(64, 64)},
    )
    result = rewritten(model, feeds={"ids": np.array([[3, 4999, 0]]), "z": normal(1, 3, 64)})
    assert result.ByteSize() < 1.1 * table.nbytes
