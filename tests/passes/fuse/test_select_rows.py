import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.encoders import encoder, masked_feeds
from tests.support import normal, ops, parse

FEEDS = [
    masked_feeds([[1, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0]]),
    masked_feeds([[1, 1, 0]], shape=(2, 3)),
    masked_feeds([[1]]),
    masked_feeds(np.ones((0, 3))),
]
W = normal(4, 4)


def sliced(model):
    return {node.input[0] for node in model.graph.node if node.op_type == "Slice"}


@pytest.mark.parametrize(
    ("head", "outputs"),
    [
        ("y = Gather<axis = 1>(last, zero)", "float[N, C] y"),
        ("y = Gather<axis = -2>(last, minus_one)", "float[N, C] y"),
        ("y = Gather<axis = 1>(last, axis0)", "float[N, 1, C] y"),
        ("y = Slice(last, axis0, axis1, axis1)", "float[N, T, C] y"),
    ],
)
def test_moves_through_the_query_side_of_the_last_layer(head, outputs):
    assert sliced(forced(encoder(head, outputs), "select-rows", feeds=FEEDS)) == {"x1"}


def test_stops_at_attention_with_a_cache():
    model = encoder(outputs="float[N, C] y, float[N, H, T, D] vt2")
    assert sliced(forced(model, "select-rows", feeds=FEEDS)) == {"x1", "merged2"}


def test_stops_at_a_tensor_that_is_needed_whole():
    model = encoder(outputs="float[N, C] y, float[N, T, C] sum2")
    assert sliced(forced(model, "select-rows", feeds=FEEDS)) == {"sum2"}


@pytest.mark.parametrize(("index", "stops_at"), [(0, {"x", "z"}), (-1, {"x", "z"}), (2, {"sum"})])
def test_only_the_ends_pass_what_may_be_broadcast(index, stops_at):
    model = parse(
        """(float[2, S, 4] x, float[2, T, 4] z) => (float[2, 4] y) {
            sum = Add(x, z)  rows = MatMul(sum, w)  y = Gather<axis = 1>(rows, index) }""",
        w=W,
        index=index,
    )
    feeds = [{"x": normal(2, 5, 4), "z": normal(2, length, 4, seed=0)} for length in (1, 5)]
    assert sliced(forced(model, "select-rows", feeds=feeds)) == stops_at


def test_constants_that_vary_by_position_are_selected_too():
    model = parse(
        """(float[N, 6, 4] x) => (float[N, 2, 4] y) {
            product = MatMul(x, w)  rows = Add(product, positions)  y = Slice(rows, start, end, axes) }""",
        w=W,
        positions=normal(6, 4),
        start=[2],
        end=[4],
        axes=[1],
    )
    assert sliced(forced(model, "select-rows")) == {"x", "positions"}


@pytest.mark.parametrize(
    "work",
    [
        "rows = Softmax<axis = 1>(product)",
        "rows = LayerNormalization<axis = 1>(product, plane)",
        "rows = CumSum(product, one)",
        "mean = ReduceMean<axes = [1]>(product)  rows = Sub(product, mean)",
        "turned = Reshape(product, other)  rows = Transpose<perm = [0, 2, 1]>(turned)",
        "rows = Concat<axis = 1>(product, x)",
    ],
)
def test_stays_behind_what_mixes_rows(work):
    model = parse(
        f"""(float[N, 6, 4] x) => (float[N, 4] y) {{
            product = MatMul(x, w)  {work}  y = Gather<axis = 1>(rows, one) }}""",
        w=W,
        one=1,
        plane=normal(6, 4),
        other=[0, 4, 6],
    )
    assert_untouched(model, "select-rows")


def test_stays_where_most_rows_are_taken():
    model = encoder("y = Slice(last, axis1, end, axis1)", "float[N, T, C] y", end=[2**63 - 1])
    assert_untouched(model, "select-rows")


def test_stays_behind_a_reshape_that_may_fold_the_batch_into_the_rows():
    model = parse(
        """(float[A, S, 4] x, float[B, 1, 4] z) => (float[N, 4] y) {
            sum = Add(x, z)  product = MatMul(sum, w)
            batch = Shape<end = 1>(x)  target = Concat<axis = 0>(batch, rest)
            rows = Reshape(product, target)  y = Gather<axis = 1>(rows, last) }""",
        w=W,
        rest=[-1, 4],
        last=-1,
    )
    feeds = [{"x": normal(1, 5, 4), "z": normal(3, 1, 4)}]
    assert ops(forced(model, "select-rows", feeds=feeds)) == ops(model)
