"""Value propagation. An expectation is a function of the input's sizes, as symbols and as numbers."""

import numpy as np
import pytest

from fuser import dims, known_numbers, symbolic_values
from fuser.graph.shapes.symbols import add, floor_divide, maximum, minimum, multiply, product, subtract
from tests.fuser.graph.inferred import inferred, model_of
from tests.support import normal, run

CONSTANTS = {"i0": [0], "i1": [1], "i2": [2], "i4": [4], "minus": [-4], "first": 0, "second": 1, "low": [-9]}
SIZES = "s = Shape(x) n = Gather(s, i0) six = Gather(s, i1) t = Gather(s, i2) more = Add(n, i1) "
UNKNOWN = None

CASES = {
    "y = Shape<start=1>(x)": lambda n, t: [6, t],
    "y = Shape<end=-1>(x)": lambda n, t: [n, 6],
    "y = Size(x)": lambda n, t: product([n, 6, t]),
    "y = ReduceProd(s)": lambda n, t: [product([n, 6, t])],
    "y = ReduceProd(n)": lambda n, t: [n],
    "y = Abs(n)": lambda n, t: [UNKNOWN],
    "y = Concat<axis=0>(t, free, i4)": lambda n, t: [t, UNKNOWN, 4],
    "c = Concat<axis=0>(t, free) y = Add(c, i1)": lambda n, t: [add(t, 1), UNKNOWN],
    "y = Sub(s, t)": lambda n, t: [subtract(n, t), subtract(6, t), 0],
    "y = Neg(n)": lambda n, t: [multiply(n, -1)],
    "y = Div(s, i4)": lambda n, t: [floor_divide(n, 4), 1, floor_divide(t, 4)],
    "y = Div(six, minus)": lambda n, t: [-1],
    "y = Div(low, i4)": lambda n, t: [-2],
    "y = Div(low, minus)": lambda n, t: [2],
    "d = Sub(n, i4) y = Div(d, i2)": lambda n, t: [UNKNOWN],
    "y = Div(n, minus)": lambda n, t: [UNKNOWN],
    "m = Mul(n, i4) y = Div(m, minus)": lambda n, t: [multiply(n, -1)],
    "m = Mul(n, i4) a = Add(m, i4) y = Mod(a, i2)": lambda n, t: [0],
    "y = Mod(six, i4)": lambda n, t: [2],
    "y = Mod(six, minus)": lambda n, t: [UNKNOWN],
    "y = Max(s, i4)": lambda n, t: [maximum(n, 4), 6, maximum(t, 4)],
    "y = Min(s, more)": lambda n, t: [n, minimum(6, add(n, 1)), minimum(t, add(n, 1))],
    "y = Equal(s, n)": lambda n, t: [True, UNKNOWN, UNKNOWN],
    "y = Equal(s, minus)": lambda n, t: [False, False, False],
    "y = Less(s, more)": lambda n, t: [True, UNKNOWN, UNKNOWN],
    "y = Greater(s, i0)": lambda n, t: [UNKNOWN, True, UNKNOWN],
    "y = GreaterOrEqual(s, i0)": lambda n, t: [True, True, True],
    "y = LessOrEqual(more, s)": lambda n, t: [False, UNKNOWN, UNKNOWN],
    "y = Cast<to=9>(s)": lambda n, t: [UNKNOWN, True, UNKNOWN],
    "e = Equal(n, n) f = Not(e) y = And(e, f)": lambda n, t: [False],
    "e = Equal(n, n) f = Not(e) y = Or(f, e)": lambda n, t: [True],
    "e = Equal(s, minus) y = Where(e, i1, s)": lambda n, t: [n, 6, t],
    "e = Equal(n, t) y = Where(e, s, t)": lambda n, t: [UNKNOWN, UNKNOWN, t],
    "y = ConstantOfShape<value=int64[1] {7}>(i2)": lambda n, t: [7, 7],
    "k = Gather(s, second) y = Range(first, k, second)": lambda n, t: list(range(6)),
}


def model(nodes):
    return model_of("float[N, 6, T] x, int64[1] free", SIZES + nodes, **CONSTANTS)


@pytest.mark.parametrize("nodes", CASES)
def test_what_is_known_of_the_elements(nodes):
    found, wanted = symbolic_values(inferred(model(nodes))["y"]), CASES[nodes]("x:0", "x:2")
    assert ([UNKNOWN] if found is None else found.tolist()) == wanted
    for n, t in [(0, 0), (1, 7), (5, 2)]:
        (real,) = run(model(nodes), {"x": normal(n, 6, t), "free": np.array([3])})
        pairs = zip(real.flat, np.array(CASES[nodes](n, t), object).flat, strict=True)
        assert all(claim in (UNKNOWN, number) for number, claim in pairs)


def test_numbers_are_known_only_if_all_are():
    values = inferred(model("y = Cast<to=6>(six)"))
    np.testing.assert_array_equal(known_numbers(values["y"]), np.array([6], np.int32), strict=True)
    assert known_numbers(values["s"]) is None


@pytest.mark.parametrize("nodes", ["b = Mul(six, huge) y = Cast<to=6>(b)", "y = Div(six, i0)"])
def test_an_overflow_or_a_division_by_zero_gives_no_number(nodes):
    each = model_of("float[N, 6, T] x", SIZES + nodes, huge=[2**30], **CONSTANTS)
    assert known_numbers(inferred(each)["y"]) is None


def test_a_computed_shape_is_as_good_as_a_constant_one():
    values = inferred(model("m = Mul(six, t) c = Concat<axis=0>(n, m) y = Reshape(x, c)"))
    assert dims(values["y"]) == ("x:0", multiply("x:2", 6))
