import pytest

from fuser.testing import assert_operators, assert_same_answers
from tests.support import normal, parse


def layer(scale):
    text = "(float[2,4] x) => (float[2,4] y) { [dense] a = MatMul(x, w)  y = Relu(a) }"
    return parse(text, w=normal(4, 4) * scale)


def test_different_answers_show_the_numbers_and_the_place():
    assert assert_same_answers(layer(1), layer(1)).latency is None
    with pytest.raises(AssertionError) as failure:
        assert_same_answers(layer(1), layer(2))
    for part in ("y: error 1 (sample 0, at [", "expected", "Diverges at: a, the output of MatMul dense"):
        assert part in str(failure.value)


def test_a_missed_speedup_fails():
    with pytest.raises(AssertionError, match=r"(?s)too slow.*a speedup of 1000x was required"):
        assert_same_answers(layer(1), layer(1), min_speedup=1000)


def test_every_unexpected_operator_is_listed():
    assert_operators(layer(1), present="MatMul", absent=["Gemm"], at_most={"Relu": 1})
    with pytest.raises(AssertionError) as failure:
        assert_operators(layer(1), present=["Gemm"], absent=["Relu"])
    assert str(failure.value).splitlines()[1:] == [
        "  Gemm: expected some, found none",
        "  Relu: expected none, found 1",
        "  It has 1 MatMul, 1 Relu",
    ]
