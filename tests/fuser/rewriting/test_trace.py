"""`--trace PASS` prints each attempt of the pass's rules."""

import onnx
import pytest

import fuser
from fuser import Const, Op, rule, rule_pass
from tests.support import normal, parse

MODEL = parse(
    "(float[N, 3] x) => (float[N, 3] y) { a = Div(x, odd)  b = Div(a, minus)  c = Div(b, two)  y = Neg(c) }",
    odd=3.0,
    minus=-2.0,
    two=2.0,
)


@rule(Op("Div", "x", Const("divisor")))
def by_reciprocal(patch, x, divisor):
    patch.require(divisor % 2 == 0, "it is odd")
    patch.require(divisor > 0)
    return patch.op("Mul", x, patch.constant(1 / divisor))


@rule(Op("Neg", "x"))
def by_minus_one(patch, x):
    return patch.op("Mul", x, -1.0)


PASSES = [rule_pass("divide", "fuse", "", [by_reciprocal]), rule_pass("negate", "fuse", "", [by_minus_one])]


def traced(capfd, *names):
    fuser.optimize(MODEL, passes=PASSES, trace=names, tune=False)
    out, err = capfd.readouterr()
    assert not out
    return err.splitlines()


def test_an_attempt_shows_its_reason_or_else_the_condition_that_failed(capfd):
    odd, negative, applied = traced(capfd, "divide")[:3]
    assert odd == "by_reciprocal at Div a: refused: it is odd"
    assert negative.startswith("by_reciprocal at Div b: refused: test_trace.py:")
    assert negative.endswith("patch.require(divisor > 0)")
    assert applied == "by_reciprocal at Div c: applied"


def test_only_the_named_pass_is_traced(capfd):
    assert traced(capfd, "negate") == ["by_minus_one at Neg y: applied"]
    assert traced(capfd) == []


def test_a_misspelled_pass_is_an_error(capfd):
    with pytest.raises(fuser.InputError, match="fold-affine"):
        traced(capfd, "fold-afine")


def test_the_command_traces_on_stderr(command):
    text = "(float[N, 4] x) => (float[N, 4] y) { m = MatMul(x, w)  y = Mul(m, two) }"
    onnx.save(parse(text, w=normal(4, 4), two=2.0), "in.onnx")
    code, out, err = command("optimize", "in.onnx", "out.onnx", "--no-tune", "--trace", "fold-affine")
    assert code == 0 and ": applied" in err and ": applied" not in out
