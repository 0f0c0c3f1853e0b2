"""What idle passes share, and that no edit leaves any of it stale."""

import fuser
from fuser import Op, Pass, rule, rule_pass, until_edited, walk
from tests.support import ops, parse

MODEL = parse("(float[3] x) => (float[3] y) { a = Abs(x)  b = Neg(a)  y = Relu(b) }")


def run(*passes):
    return fuser.optimize(MODEL, passes=passes, tune=False, verify=False).model


def watching(seen):
    """Passes that note what a cached function says is before each Relu, and that function's calls."""
    calls = []

    @until_edited
    def before(node):
        calls.append(node)
        return node.inputs[0].producer().op_type

    @rule(Op("Relu"))
    def watch(patch):
        seen.append(before(patch.root))
        patch.require(False)

    return watch, before, calls


@rule(Op("Neg", "x"))
def neg_to_exp(patch, x):
    return patch.op("Exp", x)


def test_idle_passes_share_an_answer():
    watch, _, calls = watching(seen := [])
    run(rule_pass("one", "fuse", "", [watch]), rule_pass("two", "fuse", "", [watch]))
    assert seen == ["Neg", "Neg"] and len(calls) == 1


def test_a_commit_clears_the_answers():
    watch, _, _ = watching(seen := [])
    run(rule_pass("one", "fuse", "", [watch]), rule_pass("two", "fuse", "", [neg_to_exp, watch]))
    assert seen[0] == "Neg" and set(seen[1:]) == {"Exp"}


def test_an_edit_by_hand_clears_the_answers_even_if_it_is_not_counted():
    watch, before, _ = watching(seen := [])

    def edit(model, context):
        _, neg, relu = walk(model.graph)
        neg.op_type = "Exp"
        seen.append(before(relu))
        return 0

    first, last = (rule_pass(name, "fuse", "", [watch]) for name in ("first", "last"))
    run(first, Pass("edit", "fuse", "", edit), last)
    assert seen == ["Neg", "Exp", "Exp"]


def test_a_later_pass_meets_the_nodes_that_an_earlier_one_wrote():
    @rule(Op("Exp", "x"))
    def exp_to_sin(patch, x):
        return patch.op("Sin", x)

    passes = rule_pass("sin", "fuse", "", [exp_to_sin]), rule_pass("exp", "fuse", "", [neg_to_exp])
    assert ops(run(*passes)) == ["Abs", "Sin", "Relu"]
