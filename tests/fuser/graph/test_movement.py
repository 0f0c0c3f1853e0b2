"""Operators that only move elements give in numpy what they give in onnxruntime."""

import itertools

import numpy as np
import pytest

from fuser import MOVEMENTS, Refusal, constant, move, slice_of
from tests.fuser.graph.inferred import inferred, model_of
from tests.support import normal, run, session

X = normal(2, 1, 3, 4)
SETTINGS = {
    "one": [1],
    "back": [-1],
    "before": [-99],
    "last": -1,
    "ends": [-1, 0],
    "pairs": [[2, -3], [0, 1]],
    "rows": [0, -1, 2],
    "wider": [5, 1, 2, 1, 1],
    "none": np.zeros(0, np.int64),
    "largest": [2**63 - 1],
}
CASES = [
    ("Concat<axis=-2>(x, x)", 17),
    ("Expand(x, wider)", 17),
    ("Flatten(x)", 17),
    ("Flatten<axis=-1>(x)", 17),
    ("Gather<axis=2>(x, pairs)", 17),
    ("Gather(x, last)", 17),
    ("Identity(x)", 17),
    ("Reshape(x, rows)", 17),
    ("Slice(x, one, largest)", 17),
    ("Slice(x, back, before, back, back)", 17),
    ("Slice<starts=[1], ends=[-1], axes=[3]>(x)", 9),
    ("Squeeze(x)", 17),
    ("Squeeze<axes=[1]>(x)", 11),
    ("Transpose(x)", 17),
    ("Transpose<perm=[2, 0, 3, 1]>(x)", 17),
    ("Unsqueeze(x, ends)", 17),
]


def model(node, opset=17):
    return model_of("float[2, 1, 3, 4] x", f"y = {node}", opset, **SETTINGS)


def moved(model):
    node = inferred(model)["y"].producer()
    return move(node, [X if value.name == "x" else constant(value) for value in node.inputs])


def test_every_movement_has_a_case():
    assert {model(*case).graph.node[0].op_type for case in CASES} == set(MOVEMENTS)


@pytest.mark.parametrize(("node", "opset"), CASES)
def test_it_agrees_with_the_runtime(node, opset):
    each = model(node, opset)
    np.testing.assert_array_equal(moved(each), run(each, {"x": X})[0], strict=True)


@pytest.mark.parametrize(
    "node",
    [
        "Squeeze(x, none)",
        "Slice(x, back, largest, back, back)",
        "Gather(x, pairs)",
        "Reshape<allowzero=1>(x, ends)",
    ],
)
def test_what_is_disputed_or_does_not_fit_is_refused(node):
    with pytest.raises(Refusal):
        moved(model(node))


def test_a_slice_is_clamped_as_in_the_runtime():
    each = model_of("int64[N] x, int64[1] a, int64[1] b, int64[1] step", "y = Slice(x, a, b, , step)")
    loaded = session(each)
    for size, start, end, step in itertools.product([1, 3], range(-5, 5), range(-5, 5), [-2, -1, 1, 2]):
        feeds = {"x": np.arange(size), "a": [start], "b": [end], "step": [step]}
        assert list(slice_of(size, start, end, step)) == loaded.run(None, feeds)[0].tolist(), feeds
