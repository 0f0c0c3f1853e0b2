"""What the driver promises to every rule."""

import onnx
import pytest
from onnx.printer import to_text

import fuser
from fuser import Const, Op, rule, rule_pass
from tests.support import ops, parse, rewritten

HEADER = "(float[N, 3] x) => (float[N, 3] y)"


@rule(Op("Neg", Op("Mul", "x", Const("factor"))))
def negate_factor(patch, x, factor):
    patch.require(factor.all(), "a factor is zero")
    return patch.op("Mul", x, patch.constant(-factor))


NEGATE = rule_pass("negate", "fuse", "", [negate_factor])


def refusals(model, *rules):
    result = fuser.optimize(model, passes=[rule_pass("mine", "fuse", "", rules)], tune=False, verify=False)
    assert to_text(result.model.graph) == to_text(model.graph)
    return [each.reason for each in result.report.passes["mine"].refused.values()]


@pytest.mark.parametrize("product", ["Mul(x, k)", "Mul(k, x)"])
def test_the_output_keeps_its_name_and_operands_commute(product):
    model = parse(f"{HEADER} {{ m = {product}  y = Neg(m) }}", k=2.0)
    result = rewritten(model, NEGATE)
    assert ops(result) == ["Mul"] and result.graph.output == model.graph.output


def test_a_refusal_changes_nothing_and_keeps_its_reason():
    assert refusals(parse(f"{HEADER} {{ m = Mul(x, k)  y = Neg(m) }}", k=0.0), negate_factor) == [
        "a factor is zero"
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER} {{ m = Mul(x, k)  n = Neg(m)  y = Sub(m, n) }}",
        "(float[N, 3] x) => (float[N, 3] y, float[N, 3] m) { m = Mul(x, k)  y = Neg(m) }",
        """(float[N, 3] x, bool c) => (float[N, 3] y, float[N, 3] z) { m = Mul(x, k)  y = Neg(m)
           z = If(c) <then_branch = t () => (float[N, 3] p) { p = Abs(m) },
                      else_branch = e () => (float[N, 3] q) { q = Abs(x) }> }""",
    ],
)
def test_an_inner_value_that_is_needed_elsewhere_stops_the_match(text):
    assert refusals(parse(text, k=2.0), negate_factor) == ["an inner value is needed elsewhere"]


def test_an_overridable_initializer_is_no_constant():
    model = parse("(float[N, 3] x, float k) => (float[N, 3] y) { m = Mul(x, k)  y = Neg(m) }", k=2.0)
    assert refusals(model, negate_factor) == []


def test_a_shared_constant_keeps_its_numbers():
    model = parse(f"{HEADER} {{ m = Mul(x, k)  n = Neg(m)  y = Add(n, k) }}", k=2.0)
    assert ops(rewritten(model, NEGATE)) == ["Mul", "Add"]


def test_subgraphs_are_visited():
    text = """(float[N, 3] x, bool c) => (float[N, 3] y) {
        y = If(c) <then_branch = t () => (float[N, 3] p) { m = Mul(x, k)  p = Neg(m) },
                   else_branch = e () => (float[N, 3] q) { q = Abs(x) }> }"""
    (node,) = rewritten(parse(text, k=2.0), NEGATE).graph.node
    assert sorted(inner.op_type for branch in node.attribute for inner in branch.g.node) == ["Abs", "Mul"]


@pytest.mark.parametrize(
    ("replace", "reason"),
    [
        (lambda patch, x: patch.op("Gelu", x), "the opset or the target has no Gelu"),
        (lambda patch, x: patch.op("FastGelu", x, domain="com.microsoft"), "the target has no FastGelu"),
        (lambda patch, x: patch.op("Cast", x, to=11), "the type would change"),
        (lambda patch, x: patch.op("Concat", x, x, axis=1), "the shape would change"),
    ],
)
def test_an_unfit_replacement_is_refused(replace, reason):
    (found,) = refusals(parse(f"{HEADER} {{ y = Relu(x) }}"), rule(Op("Relu", "x"))(replace))
    assert reason in found


@pytest.mark.parametrize("together", [True, False])
def test_rules_that_undo_each_other_raise(together):
    there = rule(Op("Relu", "x"))(lambda patch, x: patch.op("Max", x, 0.0))
    back = rule(Op("Max", "x", 0.0))(lambda patch, x: patch.op("Relu", x))
    groups = [[there, back]] if together else [[there], [back]]
    passes = [rule_pass(f"p{index}", "fuse", "", rules) for index, rules in enumerate(groups)]
    with pytest.raises(fuser.RewriteError, match="undo each other"):
        fuser.optimize(parse(f"{HEADER} {{ y = Relu(x) }}"), passes=passes, tune=False)


def test_a_long_chain_meets_no_recursion_limit():
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    model = parse(f"{HEADER} {{ v0 = Mul(x, k)  {body}  y = Relu(v3000) }}", k=2.0)
    assert ops(rewritten(model, NEGATE)) == ["Mul", "Relu"]


def test_a_constant_that_overflows_its_type_is_refused():
    huge = rule(Op("Relu", "x"))(lambda patch, x: patch.op("Clip", x, 0.0, 1e300))
    assert refusals(parse(f"{HEADER} {{ y = Relu(x) }}"), huge) == ["a constant would overflow"]


def test_a_tensor_in_a_subgraph_keeps_its_name():
    text = """(float[N, 3] x, bool c) => (float[N, 3] y) {
        y = If(c) <then_branch = t () => (float[N, 3] p) { m = Mul(x, k)  n = Neg(m)  p = Abs(n) },
                   else_branch = e () => (float[N, 3] q) { q = Abs(x) }> }"""
    (node,) = rewritten(parse(text, k=2.0), NEGATE).graph.node
    branch = onnx.helper.get_node_attr_value(node, "then_branch")
    assert [(inner.op_type, *inner.output) for inner in branch.node] == [("Mul", "n"), ("Abs", "p")]
