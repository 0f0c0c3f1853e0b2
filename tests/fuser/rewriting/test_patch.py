"""A patch is apart from the graph until it is committed."""

import onnx
import pytest
from onnx.printer import to_text

import fuser
from fuser import Op, rule, rule_pass, sole_user, users, walk
from tests.support import ops, parse, rewritten

MODEL = parse("(float[N, 3] x) => (float[N, 3] y) { e = Exp(x)  y = Relu(e) }")


def applied(*rules, model=MODEL):
    return rewritten(model, rule_pass("mine", "fuse", "", rules))


@rule(Op("Relu", "x"))
def as_max(patch, x):
    return patch.op("Max", x, patch.op("Sub", x, x), 0.0)


def test_new_nodes_are_invisible_to_the_rule():
    seen = []

    @rule(Op("Relu", "x"))
    def look(patch, x):
        result = as_max.rewrite(patch, x)
        graph = patch.model.graph
        seen.append((sole_user(x) is patch.root, len(list(walk(graph))), len(graph.initializers)))
        return result

    assert ops(applied(look)) == ["Exp", "Sub", "Max"]
    assert seen == [(True, 2, 0)]


def test_new_nodes_are_users_once_committed():
    seen = []

    @rule(Op("Sub", "x"))
    def look(patch, x):
        seen.append(sorted(user.op_type for user in users(x)))
        patch.require(False)

    applied(as_max, look)
    assert seen[0] == ["Max", "Sub", "Sub"]


def test_a_refused_patch_leaves_no_user_and_uses_up_no_name():
    @rule(Op("Relu", "x"))
    def give_up(patch, x):
        patch.op("Add", patch.op("Abs", x), 1.0)
        patch.require(False)

    assert to_text(applied(give_up, as_max).graph) == to_text(applied(as_max).graph)


def test_what_a_patch_builds_but_does_not_use_is_dropped():
    @rule(Op("Relu", "x"))
    def wasteful(patch, x):
        patch.op("Add", patch.op("Neg", x), 1.0)
        return patch.op("Abs", x)

    result = applied(wasteful)
    assert ops(result) == ["Exp", "Abs"] and not result.graph.initializer


def test_an_inner_tensor_keeps_its_name_and_annotations():
    model = parse("(float[N, 3] x) => (float[N, 3] y) { r = Relu(x)  y = Exp(r) }")
    model.graph.node[0].name, model.graph.node[0].doc_string = "rectifier", "from the exporter"
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, ["N", 3]))
    result = applied(as_max, model=model)
    node = result.graph.node[1]
    assert (node.op_type, node.output, node.name, node.doc_string) == (
        "Max",
        ["r"],
        "rectifier",
        "from the exporter",
    )


def test_an_output_keeps_the_denotation_of_its_type():
    model = parse("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }")
    model.graph.output[0].type.denotation = "TENSOR"
    assert applied(as_max, model=model).graph.output == model.graph.output


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("wanted", [1, -1])
def test_a_patch_is_applied_only_if_it_differs_from_the_graph(axis, wanted):
    respell = rule(Op("Softmax", "x"))(lambda patch, x: patch.op("Softmax", x, axis=wanted))
    model = parse(f"(float[N, 3] x) => (float[N, 3] y) {{ y = Softmax<axis={axis}>(x) }}")
    result = fuser.optimize(
        model, passes=[rule_pass("mine", "fuse", "", [respell])], tune=False, verify=False
    )
    assert result.report.passes["mine"].rewrites == (axis != wanted)


def test_a_new_domain_is_imported():
    fuse = rule(Op("Relu", "x"))(lambda patch, x: patch.op("QuickGelu", x, alpha=1e6, domain="com.microsoft"))
    model = parse("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }")
    del model.opset_import[1]
    result = rewritten(model, rule_pass("mine", "target", "", [fuse]), target="cpu")
    assert {each.domain: each.version for each in result.opset_import} == {"": 17, "com.microsoft": 1}
