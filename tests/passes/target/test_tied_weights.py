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
