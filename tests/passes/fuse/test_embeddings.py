import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, ops, parse

EVERY_ID = [{"ids": np.array([[-100, -7, -6, -1, 0, 1, 5, 6, 100]])}]
COMPARED = "u = Unsqueeze(ids, last) e = Equal(u, classes) h = Cast<to=1>(e) y = MatMul(h, table)"


def model(nodes, **weights):
    usual = {"table": normal(6, 4), "last": [-1], "classes": np.arange(6), "depth": 6, "values": [0.0, 1.0]}
    return parse(f"(int64[N, T] ids) => (float[N, T, 4] y) {{ {nodes} }}", 20, **usual | weights)


@pytest.mark.parametrize("values", [[0.0, 1.0], [0.25, -2.0]])
def test_one_hot_matmul_is_a_gather_for_ids_in_and_out_of_range(values):
    hot = model("h = OneHot(ids, depth, values) y = MatMul(h, table)", values=values)
    assert ops(forced(hot, "embeddings", feeds=EVERY_ID))[-1] == "Gather"


def test_compared_ids_are_a_gather_too():
    assert ops(forced(model(COMPARED), "embeddings", feeds=EVERY_ID))[-1] == "Gather"


def test_other_classes_and_other_axes_stay():
    assert_untouched(model(COMPARED, classes=np.array([0, 1, 2, 3, 5, 5])), "embeddings")
    across = model("h = OneHot<axis=1>(ids, depth, values) y = MatMul(h, table)")
    assert_untouched(across, "embeddings")


def test_work_after_a_gather_goes_into_the_table():
    after = model("g = Gather(table, ids) a = Add(g, b) y = Gelu(a)", b=normal(4))
    result = forced(after, "simplify", "embeddings", feeds=[{"ids": np.array([[0, -1, 3]])}])
    assert op_counts(result) == {"Gather": 1}


def test_work_that_varies_with_position_stays():
    positions = model("g = Gather(table, ids) y = Add(g, b)", b=normal(3, 4))
    assert_untouched(positions, "embeddings")
