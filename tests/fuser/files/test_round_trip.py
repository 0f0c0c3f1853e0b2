"""What a model holds comes back from the working graph."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fuser
from fuser import files
from tests.support import assert_same_answers, normal, ops, parse, random_feeds, save

BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    t = Add(x, w)
    y = If(c) <then_branch = a () => (float[2] p) { u = Neg(t)  p = Abs(u) },
               else_branch = b () => (float[2] q) { q = Relu(t) }> }"""


def round_trip(model):
    return files.to_proto(files.load(model))


def optimized(model, **options):
    return fuser.optimize(model, tune=False, **options).model


def meaning(message):
    """The set fields, so that an empty string equals an absent one."""
    if isinstance(message, str | bytes | int | float):
        return message
    if not hasattr(message, "ListFields"):
        return [meaning(each) for each in message]
    return {field.name: meaning(content) for field, content in message.ListFields() if content != ""}


def sparse(name, count=64):
    values = numpy_helper.from_array(np.float32([2, 3]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([1, 5])), [count])


def test_metadata_at_every_level():
    model = parse(BRANCHES, w=normal(2))
    graph, branch = model.graph, model.graph.node[1].attribute[0].g
    graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, None))
    branch.value_info.append(helper.make_tensor_value_info("u", TensorProto.FLOAT, None))
    body = [helper.make_node("Neg", ["a"], ["b"], doc_string="inner")]
    model.functions.append(helper.make_function("mine", "F", ["a"], ["b"], body, model.opset_import, ["k"]))
    holders = [model, graph, branch, model.functions[0], branch.node[0], branch.value_info[0]]
    holders += [*graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for index, holder in enumerate(holders):
        holder.doc_string = f"doc {index}"
        holder.metadata_props.add(key="z", value=str(index))
        holder.metadata_props.add(key="a", value="é")
    graph.node[1].attribute[0].doc_string = "attribute"
    graph.input[1].type.denotation, graph.input[1].type.tensor_type.shape.dim[0].denotation = (
        "IMAGE",
        "DATA_BATCH",
    )
    graph.quantization_annotation.add(tensor_name="t").quant_parameter_tensor_names.add(
        key="SCALE", value="w"
    )
    model.producer_name, model.producer_version, model.domain, model.model_version = "p", "1", "d", 7
    assert meaning(round_trip(model)) == meaning(model)


def test_a_proto_in_memory_is_never_changed():
    model = parse("(float[2] x) => (float[2] y, float[2] z) { y = Add(x, w)  z = Identity(w) }", w=normal(2))
    before = model.SerializeToString()
    optimized(model, opset=21)
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    "dtype",
    [
        ml_dtypes.int4,
        ml_dtypes.uint4,
        ml_dtypes.float8_e5m2,
        ml_dtypes.bfloat16,
        np.bool_,
        np.complex64,
        np.uint32,
    ],
)
@pytest.mark.parametrize("count", [0, 5, 20_001])
def test_tensors_of_every_type_and_size(dtype, count, tmp_path):
    numbers = (np.arange(count) % 5).astype(dtype)
    model = parse("(float x) => (float y) { y = Neg(x) }", 21, raw=numbers)
    code = model.graph.initializer[0].data_type
    model.graph.initializer.append(helper.make_tensor("listed", code, [count], numbers))
    model.graph.initializer.append(helper.make_tensor("text", TensorProto.STRING, [2], [b"a\xc3\xa9", b""]))
    save(loaded := files.load(model), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == files.to_proto(loaded).SerializeToString()
    assert 0 <= (tmp_path / "m.onnx").stat().st_size - files.stored_bytes(loaded) < 20
    raw, listed, text = map(numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    assert raw.dtype == listed.dtype == dtype
    assert raw.tolist() == listed.tolist() == numbers.tolist()
    assert text.tolist() == ["aé", ""]


@pytest.mark.parametrize("kind", ["initializer", "overridable", "attribute"])
def test_sparse_tensors_stay_sparse(kind):
    model = parse("(float[64] x) => (float[64] y) { t = Add(x, s)  y = Identity(t) }")
    if kind == "attribute":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["s"], sparse_value=sparse("s")))
    else:
        model.graph.sparse_initializer.append(sparse("s"))
    if kind == "overridable":
        model.graph.input.append(helper.make_tensor_value_info("s", TensorProto.FLOAT, [64]))
    result = optimized(model, strict=True)
    assert result.graph.sparse_initializer == model.graph.sparse_initializer
    assert result.graph.node[0].attribute == model.graph.node[0].attribute
    assert ops(result) == ops(model)[:-1]
    assert_same_answers(model, result, {"x": normal(64)})


def test_maps_sequences_optionals_and_opaque_types():
    model = parse(
        """(map(string, float) m, optional(seq(float[N])) o, float h)
        => (seq(map(int64, float)) z, bool b, float k) {
            v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
            z = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(v)
            b = OptionalHasElement(o)
            k = mine.Use(h) }"""
    )
    model.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("mine", 1)])
    model.graph.input[2].type.opaque_type.name = "Handle"
    model.graph.node[3].attribute.append(helper.make_attribute("kind", model.graph.input[0].type))
    model.graph.node[3].attribute.append(helper.make_attribute("pieces", [b"\xff\xfe"]))
    assert meaning(optimized(model).graph) == meaning(model.graph)


def test_training_steps_keep_what_they_use():
    model = parse(
        "(float[2] x) => (float[2] y) { v = Neg(w)  t = Mul(x, v)  u = Identity(t)  y = Relu(u) }",
        w=normal(2),
    )
    step = model.training_info.add()
    step.algorithm.CopyFrom(onnx.parser.parse_graph("step () => (float[2] next) { next = Sub(w, u) }"))
    step.update_binding.add(key="w", value="next")
    result = optimized(model, freeze_weights=True, strict=True)
    assert result.training_info == model.training_info
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.graph.initializer == model.graph.initializer
    assert "Neg" in ops(result) and any("u" in node.output for node in result.graph.node)


def test_what_exporters_leave():
    model = parse("(float[2, 3] x) => (float[2, 3] y) { a = Relu(x)  b = Neg(a)  y = Abs(b) }")
    model.graph.node.reverse()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    model.graph.node[1].name = model.graph.node[2].name = "twin"
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.INT64, [7]))
    result = round_trip(model)
    onnx.checker.check_model(result, full_check=True)
    assert ops(result) == ["Relu", "Neg", "Abs"]
    assert len({node.name for node in result.graph.node}) == 3


def test_only_value_info_that_cannot_be_inferred_is_written():
    model = parse(BRANCHES.replace("Neg", "mine.Neg"), w=normal(2))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [2]))
    infos = model.graph.node[1].attribute[0].g.value_info
    infos.append(helper.make_tensor_value_info("u", TensorProto.FLOAT, [2]))
    result = round_trip(model)
    assert not result.graph.value_info
    assert result.graph.node[1].attribute[0].g.value_info == infos


def test_a_shape_that_a_pass_declares_is_written():
    model = files.load(parse("(float[N] x) => (float[N] y) { t = Neg(x)  y = Abs(t) }"))
    model.graph[0].outputs[0].shape = model.graph.inputs[0].shape
    declared = helper.make_tensor_value_info("t", TensorProto.FLOAT, ["N"])
    assert list(files.to_proto(model).graph.value_info) == [declared]


def test_omitted_outputs():
    model = parse(
        """(float[3, 1, 2] x) => (float[1, 1, 2] h, float[3, 1, 2] d)
        { y, h = RNN<hidden_size = 2>(x, w, w)  d, mask = Dropout(x) }""",
        w=normal(1, 2, 2),
    )
    model.graph.node[0].output[0] = model.graph.node[1].output[1] = ""
    assert [list(node.output) for node in round_trip(model).graph.node] == [["", "h"], ["d"]]
    assert_same_answers(model, optimized(model), random_feeds(model))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    model.graph.node.append(helper.make_node("Log", ["x"], [], domain="mine"))
    assert list(round_trip(model).graph.node[2].output) == []
    assert len(optimized(model).graph.output) == 2
