"""Each pass alone: a case, and the operators that remain. The property tests add random variations."""

import numpy as np
import onnx
import pytest

import fuser
from tests.support import normal, ops, parse, rewritten

CONSTANTS = {
    "zero": 0.0,
    "one": 1.0,
    "six": 6.0,
    "wide": np.zeros((2, 1, 1, 1, 1), np.float32),
    "kernel": normal(4, 4, 3, 3),
    "i0": [0],
    "i1": [1],
    "i2": [2],
    "i3": [3],
    "rest": [-1],
    "far": [99],
    "border": [0, 0, 1, 1, 0, 0, 1, 1],
    "crop": [0, 0, -1, 0, 0, 0, 0, 0],
    "yes": True,
}
BRANCHES = (
    "<then_branch = t () => (float[] p) { p = Relu(x) }, else_branch = e () => (float[] q) { q = Neg(x) }>"
)
UNCHANGED = None

CASES = {
    "constant-nodes": {"c = Constant<value_float=2.0>()  y = Mul(x, c)": "Mul"},
    "dead-code": {"d = Exp(x)  y = Relu(x)": "Relu"},
    "constant-folding": {
        "c = Add(one, six)  y = Mul(x, c)": "Mul",
        "c = Exp(one)  y = Mul(x, c)": "Mul",
        "s = Mul(far, far)  c = Expand(one, s)  m = ReduceSum(c)  y = Mul(x, m)": "Expand ReduceSum Mul",
        "q = QuantizeLinear(six, one)  c = DequantizeLinear(q, one)  y = Mul(x, c)": "DequantizeLinear Mul",
        "r = RandomUniformLike(one)  c = Floor(r)  y = Add(x, c)": UNCHANGED,
    },
    "no-ops": {
        "a = Add(x, zero)  b = Mul(one, a)  c = Dropout(b)  d = Cast<to=1>(c)  y = Relu(d)": "Relu",
        "a = Sub(zero, x)  b = Div(one, a)  y = Relu(b)": UNCHANGED,
        "a = Add(x, wide)  y = Relu(a)": UNCHANGED,
        "y = Identity(x)": UNCHANGED,
    },
    "common-subexpressions": {
        "a = Relu(x)  b = Relu(x)  y = Sub(a, b)": "Relu Sub",
        "a = LeakyRelu<alpha=0.1>(x)  b = LeakyRelu<alpha=0.1000001>(x)  y = Add(a, b)": UNCHANGED,
    },
    "cast-chains": {
        "a = Cast<to=11>(x)  b = Cast<to=1>(a)  y = Relu(b)": "Relu",
        "a = Cast<to=6>(x)  b = Cast<to=1>(a)  y = Relu(b)": UNCHANGED,
    },
    "transpose-chains": {
        "a = Transpose<perm=[0, 2, 3, 1]>(x)  b = Transpose<perm=[0, 3, 1, 2]>(a)  y = Relu(b)": "Relu",
        "a = Transpose<perm=[0, 2, 3, 1]>(x)  y = Transpose<perm=[0, 2, 3, 1]>(a)": "Transpose",
    },
    "reshape-chains": {
        "a = Flatten(x)  y = Reshape(a, rest)": "Reshape",
        "a = Unsqueeze(x, i0)  y = Unsqueeze(a, i2)": "Unsqueeze",
        "a = Unsqueeze(x, i1)  b = Squeeze(a, i1)  y = Relu(b)": "Relu",
    },
    "slice-chains": {
        "a = Slice(x, i1, far, i2)  y = Slice(a, i1, i3, i2)": "Slice",
        "a = Slice(x, i1, rest, i2)  y = Slice(a, rest, far, i2)": UNCHANGED,
    },
    "clip-chains": {
        "a = Relu(x)  y = Clip(a, , six)": "Clip",
        "a = Clip(x, six, one)  y = Relu(a)": UNCHANGED,
    },
    "pad-into-conv": {
        "a = Pad(x, border)  y = Conv(a, kernel)": "Conv",
        "a = Pad(x, border, one)  y = Conv(a, kernel)": UNCHANGED,
        'a = Pad<mode="reflect">(x, border)  y = Conv(a, kernel)': UNCHANGED,
        "a = Pad(x, crop)  y = Conv(a, kernel)": UNCHANGED,
        'a = Pad(x, border)  y = Conv<auto_pad="SAME_UPPER">(a, kernel)': UNCHANGED,
    },
    "constant-if": {
        f"y = If(yes) {BRANCHES}": "Relu Identity",
        f"m = ReduceMax<keepdims=0>(x)  c = Less(m, one)  y = If(c) {BRANCHES}": UNCHANGED,
    },
    "simplify": {
        "s = Shape(x)  n = Slice(s, i0, i1)  t = Concat<axis=0>(n, rest)  y = Reshape(x, t)": "Reshape",
        "s = Shape(x)  e = Expand(six, s)  y = Mul(x, e)": "Mul",
    },
}


def model_of(body):
    used = {name: numbers for name, numbers in CONSTANTS.items() if name in body}
    model = parse(f"(float[N, 4, H, W] x) => (float[] y) {{ {body} }}", **used)
    (found,) = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for _ in found.type.tensor_type.shape.dim:
        model.graph.output[0].type.tensor_type.shape.dim.add()
    return model


@pytest.mark.parametrize(("name", "body"), [(name, body) for name in CASES for body in CASES[name]])
def test_what_remains(name, body):
    model, expected = model_of(body), CASES[name][body]
    assert ops(rewritten(model, name)) == (expected.split() if expected else ops(model))


def test_random_twins_stay_apart():
    model = model_of("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)")
    assert ops(fuser.optimize(model, tune=False).model) == ops(model)


@pytest.mark.parametrize(("other", "flushed"), [(1.0, True), (1e-38, False)])
def test_denormal_weights_go_only_beside_larger_ones(other, flushed):
    model = parse("(float[N, 2] x) => (float[N, 1] y) { y = MatMul(x, w) }", w=[[1e-40], [other]])
    (weights,) = rewritten(model, "denormals").graph.initializer
    assert (onnx.numpy_helper.to_array(weights)[0, 0] == 0) == flushed


@pytest.mark.parametrize(("last", "stored"), [(1.0, 1), (2.0, 2)])
def test_only_weights_that_are_equal_to_the_end_are_stored_once(last, stored):
    text = "(float[N, 100] x) => (float[N, 100] y) { a = Add(x, first)  y = Mul(a, second) }"
    model = parse(text, first=[1.0] * 100, second=[1.0] * 99 + [last])
    assert len(rewritten(model, "common-subexpressions").graph.initializer) == stored


@pytest.mark.parametrize(("size", "skipped"), [(-1, True), (0, False)])
def test_a_reshape_is_skipped_unless_the_next_copies_a_size_from_it(size, skipped):
    text = """(float[N, T, 6] x, int64[2] free) => (float[A, B, C] y) {
        a = Reshape(x, free)  s = Shape<start=1, end=2>(x)  n = Add(s, one)
        t = Concat<axis=0>(size, n, one)  y = Reshape(a, t) }"""
    feeds = {"x": normal(3, 2, 6), "free": np.array([12, 3])}
    result = rewritten(parse(text, size=[size], one=[1]), "reshape-chains", feeds=feeds)
    assert ops(result).count("Reshape") == (1 if skipped else 2)


@pytest.mark.parametrize(("opset", "expected"), [(15, ["Shape"]), (14, ["Shape", "Gather", "Unsqueeze"])])
@pytest.mark.parametrize("axis", [1, -2])
def test_one_size_is_one_node_where_shape_can_slice(axis, opset, expected):
    model = parse(
        "(float[A, B, C] x) => (int64[1] y) { s = Shape(x) g = Gather(s, axis) y = Unsqueeze(g, i0) }",
        opset,
        axis=axis,
        i0=[0],
    )
    assert ops(rewritten(model, "shape-arithmetic", feeds={"x": normal(2, 3, 4)})) == expected
