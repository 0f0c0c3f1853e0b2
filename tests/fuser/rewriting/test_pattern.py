"""What a pattern matches, and what the rule then receives."""

import pytest

import fuser
from fuser import AnyOf, Const, Op, rule, rule_pass
from tests.support import ops, parse, rewritten

HEADER = "(float[4, 4] x, int64[1] free) => (float[A, B] y)"


def matches(pattern, nodes, opset=17, **weights):
    """The names of `a` and `b` in each match."""
    found = []

    @rule(pattern)
    def note(patch, a, b):
        found.append(tuple(value and value.name for value in (a, b)))
        patch.require(False)

    model = parse(f"{HEADER} {{ {nodes} }}", opset, **weights)
    fuser.optimize(model, passes=[rule_pass("note", "fuse", "", [note])], tune=False, verify=False)
    return found


@pytest.mark.parametrize(
    ("settings", "node", "matched"),
    [
        ({"axis": 0}, "Softmax<axis=0>(x)", True),
        ({"axis": 0}, "Softmax<axis=1>(x)", False),
        ({"axis": -1}, "Softmax(x)", True),
        ({"axis": 0}, "Softmax(x)", False),
        ({"axis": (1, -1)}, "Softmax<axis=1>(x)", True),
        ({"axis": (1, -1)}, "Softmax<axis=0>(x)", False),
        ({"perm": [1, 0]}, "Transpose<perm=[1, 0]>(x)", True),
        ({"perm": [1, 0]}, "Transpose<perm=[0, 1]>(x)", False),
        ({"transA": 1, "transB": 1}, "Gemm<transA=1, transB=1>(x, x)", True),
        ({"transA": 1, "transB": 1}, "Gemm<transA=1>(x, x)", False),
    ],
)
def test_a_setting_is_an_attribute_or_its_default(settings, node, matched):
    assert bool(matches(Op("Softmax|Transpose|Gemm", "a", **settings), f"y = {node}")) == matched


def test_a_setting_may_be_a_constant_input():
    pattern = Op("ReduceSum", "a", axes=[1])
    assert matches(pattern, "y = ReduceSum<axes=[1]>(x)", 11)
    assert matches(pattern, "y = ReduceSum(x, axes)", axes=[1])
    assert not matches(pattern, "y = ReduceSum(x, axes)", axes=[0])
    assert not matches(pattern, "y = ReduceSum(x, free)")


def test_an_inner_node_has_settings_too():
    pattern = Op("Neg", Op("Softmax", "a", axis=0))
    assert matches(pattern, "s = Softmax<axis=0>(x)  y = Neg(s)")
    assert not matches(pattern, "s = Softmax(x)  y = Neg(s)")


def test_outputs_are_bound_by_name():
    pattern = Op("Split", outputs=["a", "b"])
    assert matches(pattern, "p, q = Split(x)  y = Sub(p, q)") == [("p", "q")]
    assert not matches(pattern, "y = Split(x)")


def test_an_enclosing_pattern_reads_one_output():
    nodes = "p, q = Split(x)  y = Neg(q)"
    assert matches(Op("Neg", Op("Split", outputs=["a", "b"], output=1)), nodes) == [("p", "q")]
    assert not matches(Op("Neg", Op("Split")), nodes)


def test_two_outputs_of_one_node_meet_again():
    pattern = Op("Sub", Op("Split", outputs=["a", "b"]), "b")
    assert matches(pattern, "p, q = Split(x)  y = Sub(p, q)") == [("p", "q")]
    assert not matches(pattern, "p, q = Split(x)  y = Sub(p, p)")


def test_another_output_in_use_stops_the_match_unless_the_node_is_shared():
    nodes = "p, q = Split(x)  n = Neg(p)  y = Sub(n, q)"
    assert not matches(Op("Neg", Op("Split", "a")), nodes)
    assert matches(Op("Neg", Op("Split", "a", shared=True)), nodes)


def test_a_rule_replaces_several_outputs():
    @rule(Op("Split", "x", axis=0, outputs=["a", "b"]))
    def as_slices(patch, x):
        return [patch.op("Slice", x, [start], [start + 2]) for start in (0, 2)]

    model = parse(f"{HEADER} {{ p, q = Split(x)  y = Sub(p, q) }}")
    result = rewritten(model, rule_pass("slices", "fuse", "", [as_slices]))
    assert [(node.op_type, *node.output) for node in result.graph.node[:2]] == [
        ("Slice", "p"),
        ("Slice", "q"),
    ]
    assert ops(result)[2:] == ["Sub"]


def test_only_commutative_operators_match_in_both_orders():
    nodes = "n = Neg(x)  y = {}(x, n)"
    assert matches(Op("Add", "a", "b"), nodes.format("Add")) == [("x", "n"), ("n", "x")]
    assert matches(Op("Sub", "a", "b"), nodes.format("Sub")) == [("x", "n")]
    assert not matches(Op("Sum", "a", "b"), "y = Sum(x, x, x)")


def test_a_spelling_that_lacks_a_name_gives_none():
    pattern = Op("Relu", AnyOf(Op("Neg", "a"), "b"))
    assert matches(pattern, "n = Neg(x)  y = Relu(n)") == [("x", None), (None, "n")]


def test_an_absent_input_matches_nothing():
    assert not matches(Op("Clip", "a", "b"), "y = Clip(x, , k)", k=1.0)
    assert not matches(Op("Clip", "a", Const("k")), "y = Clip(x)")


@pytest.mark.parametrize(
    ("wanted", "found", "matched"),
    [(2, 2.0, True), (2, 2.000001, False), (2**0.5, 1.414214, True), (2**0.5, 1.4142, False)],
)
def test_a_whole_number_matches_exactly_and_another_up_to_rounding(wanted, found, matched):
    assert bool(matches(Op("Div", "a", wanted), "y = Div(x, k)", k=found)) == matched


def test_the_domain_must_match():
    nodes = "y = com.microsoft.Gelu(x)"
    assert matches(Op("Gelu", "a", domain="com.microsoft"), nodes)
    assert not matches(Op("Gelu", "a"), nodes)
