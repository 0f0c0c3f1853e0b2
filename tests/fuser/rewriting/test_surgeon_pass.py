import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import fuser
from models.samples import SAMPLES
from tests.support import assert_same_answers, normal, ops, parse, random_feeds, rewritten, run


def doubling():
    return parse("(float[N,4] x) => (float[N,4] y) { a = Mul(x, two)  y = Tanh(a) }", two=2.0)


def branching():
    return parse(
        """(float[N,4] x, bool c) => (float[N,4] y) {
            y = If(c) <then_branch = t () => (float[N,4] r) { a = Mul(x, two)  r = Tanh(a) },
                       else_branch = e () => (float[N,4] r) { a = Neg(x)  r = Add(a, two) }> }""",
        two=2.0,
    )


def add_instead(graph):
    """Write x * 2 as x + x."""
    for node in graph.nodes:
        for body in node.subgraphs():
            add_instead(body)
        if node.op == "Mul" and isinstance(node.inputs[1], gs.Constant) and node.inputs[1].values == 2:
            node.op, node.inputs = "Add", [node.inputs[0]] * 2


def rename_nodes(graph):
    for index, node in enumerate(graph.nodes):
        node.name = f"renamed{index}"
    graph.cleanup().toposort()


def apply(function, model, **options):
    return fuser.PassManager([fuser.surgeon_pass(function, name="mine")]).run(model, tune=False, **options)


def test_a_function_is_a_verified_pass():
    model = doubling()
    untouched = model.SerializeToString()
    result = apply(add_instead, model)
    assert ops(result.model) == ["Add", "Tanh"] and not result.model.graph.initializer
    assert result.report.passes["mine"].rewrites == 1 and result.report.verification.verified
    assert model.SerializeToString() == untouched


def test_name_and_description_come_from_the_function():
    made = fuser.surgeon_pass(add_instead)
    assert (made.name, made.description) == ("add_instead", "Write x * 2 as x + x.")


def test_a_wrong_function_is_left_out():
    def triple(graph):
        graph.nodes[0].inputs[1].values *= 1.5

    result = apply(triple, doubling())
    assert "wrong" in result.report.left_out["mine"]
    assert_same_answers(doubling(), result.model, random_feeds(doubling()))
    with pytest.raises(fuser.CheckError, match="mine"):
        apply(triple, doubling(), strict=True)


def test_it_gets_one_turn_among_other_passes():
    def wrap_output(graph):
        node = graph.nodes[-1]
        output, node.outputs = node.outputs[0], [gs.Variable("inner")]
        graph.layer(
            op="Neg", inputs=graph.layer(op="Neg", inputs=node.outputs, outputs=["n"]), outputs=[output]
        )

    result = rewritten(doubling(), fuser.surgeon_pass(wrap_output), "dead-code")
    assert ops(result) == ["Mul", "Tanh", "Neg", "Neg"]


def test_a_tensor_between_two_edits_may_change():
    def rescale(graph):
        graph.nodes[0].inputs[1].values *= 2
        graph.nodes[2].inputs[1].values /= 2

    text = "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, v)  b = Relu(a)  y = MatMul(b, w) }"
    result = apply(rescale, parse(text, v=normal(4, 6), w=normal(6, 4)), strict=True)
    assert result.report.passes["mine"].rewrites == 2


def test_subgraphs_with_shadowed_names():
    model = branching()
    result = apply(add_instead, model).model
    onnx.checker.check_model(result, full_check=True)
    assert [node.op_type for node in result.graph.node[0].attribute[0].g.node] == ["Add", "Tanh"]
    for condition in (True, False):
        assert_same_answers(model, result, {"x": normal(3, 4), "c": np.array(condition)})


def test_metadata_and_overridable_inputs_survive():
    model = parse("(float[N,4] x, float two) => (float[N,4] y) { a = Mul(x, two)  y = Tanh(a) }", two=2.0)
    model.metadata_props.add(key="labels", value="a,b")
    model.graph.node[1].metadata_props.add(key="layer", value="head")
    result = apply(lambda graph: (add_instead(graph), rename_nodes(graph)), model).model
    assert ops(result) == ["Mul", "Tanh"] and result.graph.node[0].name == "renamed0"
    assert result.metadata_props == model.metadata_props
    assert result.graph.node[1].metadata_props == model.graph.node[1].metadata_props
    assert list(result.graph.input) == list(model.graph.input)
    assert_same_answers(model, result, {"x": normal(3, 4)})
    assert_same_answers(model, result, {"x": normal(3, 4), "two": np.array(5, np.float32)})


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_go_there_and_back(name):
    model, (feeds,) = SAMPLES[name].build(), SAMPLES[name].feeds(1)
    assert apply(lambda graph: None, model, verify=False).report.passes["mine"].rewrites == 0
    result = apply(rename_nodes, model, verify=False).model
    assert result.graph.node[0].name.startswith("renamed")
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    np.testing.assert_equal(run(result, feeds), run(model, feeds))


def test_a_long_chain_sorts():
    chain = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(1500))
    model = parse(f"(float[2] v0) => (float[2] v1500) {{ {chain} }}")

    def shuffle_and_sort(graph):
        graph.nodes.reverse()
        rename_nodes(graph)

    assert len(apply(shuffle_and_sort, model, verify=False).model.graph.node) == 1500


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda graph: 1 / 0, "ZeroDivisionError"),
        (lambda graph: graph.copy(), "in place"),
        (lambda graph: graph.nodes.pop(0), "nothing computes 'a'"),
        (lambda graph: setattr(graph.outputs[0], "name", "z"), "changed the inputs, the outputs"),
    ],
)
def test_a_broken_function_is_named(function, cause):
    with pytest.raises(fuser.RewriteError, match=f"the pass mine failed.*{cause}"):
        apply(function, doubling())


def test_a_graph_is_accepted_as_input():
    model = SAMPLES["mobilefacenet"].build()
    graph = gs.import_onnx(model)
    before = gs.export_onnx(graph).SerializeToString()
    result = fuser.optimize(graph, tune=False, verify=False).model
    assert "BatchNormalization" not in ops(result)
    assert_same_answers(model, result, SAMPLES["mobilefacenet"].feeds(1)[0])
    assert gs.export_onnx(graph).SerializeToString() == before


def test_a_graph_built_by_hand():
    x, y = gs.Variable("x", np.float32, ["N", 4]), gs.Variable("y", np.float32, ["N", 4])
    graph = gs.Graph(inputs=[x], outputs=[y], opset=17)
    graph.layer(op="Add", inputs=[x, np.ones(4, np.float32)], outputs=[y])
    np.testing.assert_array_equal(
        run(fuser.optimize(graph, tune=False).model, {"x": np.ones((1, 4), "f")})[0], 2
    )
    x.dtype = None
    with pytest.raises(fuser.InputError, match="'x' has no dtype"):
        fuser.optimize(graph)
