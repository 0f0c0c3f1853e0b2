"""Judged by onnx.reference, whose half arithmetic is true and shares nothing with fuser's own check."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import fuser
from models.samples import SAMPLES
from tests.support import normal, op_counts, ops, parse, random_feeds, run

W, V = normal(8, 8) / 3, normal(8, 8, seed=1) / 3
CUDA_BF16 = {"precision": "bf16", "target": "cuda"}


def between_layers(body, opset=17, **weights):
    text = f"(float[N, 8] x) => (float[N, 8] y) {{ a = MatMul(x, w)  {body}  y = MatMul(b, v) }}"
    return parse(text, opset, w=W, v=V, **weights)


def halved(model, feeds=None, tolerance=0.02, **options):
    feeds = feeds or random_feeds(model)
    options = {"precision": "fp16", "samples": feeds, "passes": ["precision"], **options}
    result = fuser.optimize(model, tune=False, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(model, result.model, feeds, tolerance)
    return result


def assert_close(model, result, feeds, tolerance):
    for want, got in zip(run(model, feeds), ReferenceEvaluator(result).run(None, feeds), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def kept(result):
    return result.report.passes["float-to-half"].details["kept_in_fp32"]


def weight_types(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


def test_weights_halve_and_the_interface_stays():
    model = between_layers("b = Relu(a)")
    result = halved(model)
    assert ops(result.model) == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert weight_types(result.model) == {"w": TensorProto.FLOAT16, "v": TensorProto.FLOAT16}
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    assert any("not be faster" in note for note in result.report.notes)


def test_convert_io_needs_no_casts():
    model, feeds = between_layers("b = Relu(a)"), {"x": normal(3, 8)}
    result = fuser.optimize(model, precision="fp16", convert_io=True, samples=feeds)
    assert "Cast" not in ops(result.model) and result.report.verification.verified
    (got,) = run(result.model, {"x": feeds["x"].astype(np.float16)})
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, run(model, feeds)[0], atol=0.01)


@pytest.mark.parametrize(
    ("body", "blocked"),
    [
        ("e = Exp(a)  b = Tanh(e)", {"e", "b"}),
        ("s = Sigmoid(a)  b = Log(s)", {"b"}),
        ("s = Mul(a, a)  b = Tanh(s)", {"s", "b"}),
        ("m = ReduceMean<axes=[1]>(a)  b = Sub(a, m)", {"m"}),
        ("l = Add(a, huge)  b = Softmax(l)", {"l", "b"}),
    ],
)
def test_the_default_blocklist(body, blocked):
    huge = {"huge": [-1e9, *[0.0] * 7]} if "huge" in body else {}
    assert set(kept(halved(between_layers(body, **huge)))) == blocked


def test_options_change_the_blocklist():
    model = between_layers("s = Sigmoid(a)  [named] l = Log(s)  b = Tanh(l)")
    assert set(kept(halved(model, allow_ops=["Log"]))) == set()
    assert set(kept(halved(model, block_ops=["Tanh"]))) == {"named", "b"}
    assert set(kept(halved(model, allow_ops=["Log"], block_nodes=["nam*", "s"]))) == {"named", "s"}


@pytest.mark.parametrize("option", ["block_ops", "allow_ops", "block_nodes"])
def test_an_unknown_name_is_refused_before_any_work(option):
    model, steps = between_layers("[Sigmoid] b = Relu(a)"), []
    with pytest.raises(fuser.InputError, match="Sigmoid"):
        fuser.optimize(model, precision="fp16", progress=steps.append, **{option: ["Sigmod"]})
    assert not steps


def test_a_tensor_near_the_limit_stays_in_fp32():
    model = parse(
        "(float[N, 8] x) => (float[N, 8] y) { a = MatMul(x, w)  b = MatMul(a, v)  y = MatMul(b, u) }",
        w=W * 5e3,
        v=V / 1e3,
        u=W,
    )
    result = halved(model)
    assert set(kept(result)) == {"a", "b"} and "reaches" in kept(result)["a"]
    assert_close(model, result.model, {"x": 8 * normal(5, 8)}, 0.02)


def test_without_samples_pixels_do_not_overflow():
    model = between_layers("b = MatMul(a, up)", up=np.abs(W) * 400)
    result = fuser.optimize(model, passes=["float-to-half"], tune=False)
    assert_close(model, result.model, {"x": np.full((2, 8), 255, np.float32)}, 0.02)


def test_the_search_keeps_only_the_layer_that_cancels():
    cancelling = np.float32(1 + W / 300)
    text = "{ a = MatMul(x, w)  b = MatMul(x, c)  s = MatMul(x, ones)  d = Sub(b, s)  y = MatMul(d, v) }"
    model = parse(
        f"(float[N, 8] x) => (float[N, 8] a, float[N, 8] y) {text}",
        w=W,
        v=V,
        c=cancelling,
        ones=np.ones_like(W),
    )
    result = halved(model, metric="max")
    assert "budget" in kept(result)["b"] and "a" not in kept(result)


def test_no_island_without_a_layer_and_one_cast_for_each_tensor():
    body = "e = Exp(a)  s = Sigmoid(e)  r = Relu(s)  l = Log(r)  f = Exp(a)  g = Tanh(f)  b = Add(l, g)"
    result = halved(between_layers(body))
    assert "no weighted layer" in kept(result)["r"]
    casts = [node for node in result.model.graph.node if node.op_type == "Cast"]
    sources = [node.input[0] for node in casts]
    assert len(set(sources)) == len(sources) and not {node.output[0] for node in casts} & set(sources)


def test_a_constant_serves_both_types():
    result = halved(between_layers("t = Tanh(a)  p = MatMul(t, w)  b = Tanh(p)"), block_nodes=["p"])
    assert sorted(weight_types(result.model).values()) == [TensorProto.FLOAT, *[TensorProto.FLOAT16] * 2]


@pytest.mark.parametrize(
    "body",
    [
        """c = Less(one, two)  b = If(c) <then_branch = t () => (float[N, 8] p) { p = MatMul(a, w) },
                                          else_branch = e () => (float[N, 8] q) { q = Exp(a) }>""",
        """b = Loop(turns, , a) <body = l (int64 i, bool c, float[N, 8] s) => (bool d, float[N, 8] n) {
               d = Identity(c)  m = MatMul(s, v)  n = Add(m, a) }>""",
        "s = SequenceConstruct(a, x)  b = SequenceAt(s, first)",
        "s = Shape(a)  z = ConstantOfShape(s)  b = Add(a, z)",
        "d = Cast<to=11>(a)  b = Cast<to=1>(d)",
        "b, mean, spread = LayerNormalization(a, gain)",
    ],
)
def test_other_structures_stay_valid(body):
    constants = {"one": 1.0, "two": 2.0, "turns": 2, "first": 0, "gain": normal(8)}
    model = between_layers(body.replace("turns, ,", "turns, yes,"), yes=True, **constants)
    assert TensorProto.FLOAT16 in weight_types(halved(model).model).values()


def test_bf16_is_refused_where_it_cannot_load():
    with pytest.raises(fuser.InputError, match=r"--target cuda or --target openvino"):
        fuser.optimize(between_layers("b = Relu(a)"), precision="bf16")


def test_the_opset_stops_short_of_a_missing_kernel():
    body = "c = Conv(x, w)  y = MaxPool<kernel_shape=[1, 1]>(c)"
    model = parse(f"(float[N, 4, 3, 3] x) => (float[N, 4, 3, 3] y) {{ {body} }}", w=normal(4, 4, 1, 1))
    result = halved(model, **CUDA_BF16)
    assert result.model.opset_import[0].version < 22 and "lacks MaxPool" in " ".join(result.report.notes)


@pytest.mark.parametrize("options", [{}, {"target": "cuda"}, CUDA_BF16, {**CUDA_BF16, "target": "openvino"}])
@pytest.mark.parametrize("shape", [(1,), (4, 1, 1), (4, 3, 3)])
def test_prelu(shape, options):
    text = "(float[N, 4, 3, 3] x) => (float[N, 4, 3, 3] y) { c = Conv(x, w)  y = PRelu(c, slope) }"
    result = halved(parse(text, w=normal(4, 4, 1, 1), slope=normal(*shape)), tolerance=0.03, **options)
    assert not kept(result)
    assert ("PRelu" in ops(result.model)) == (options != CUDA_BF16)


@pytest.mark.parametrize("target", ["cuda", "openvino"])
def test_mobilefacenet_in_true_bf16(target):
    model, feeds = SAMPLES["mobilefacenet"].build(), SAMPLES["mobilefacenet"].feeds(3)
    result = fuser.optimize(model, precision="bf16", target=target, samples=feeds[1:], tune=False)
    assert result.report.verification.verified
    assert result.report.after.bytes < 0.6 * result.report.before.bytes
    (want,), (got,) = run(model, feeds[0]), ReferenceEvaluator(result.model).run(None, feeds[0])
    assert (want * got).sum() / np.linalg.norm(want) / np.linalg.norm(got) > 0.995


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-5), (CUDA_BF16, 0.02)])
def test_the_gradients_of_prelu_match_the_formula(options, tolerance):
    (feeds,) = SAMPLES["prelu-training"].feeds(1)
    result = fuser.optimize(SAMPLES["prelu-training"].build(), samples=feeds, tune=False, **options).model
    x, slope, target = (feeds[name].astype(np.float64) for name in ("x", "slope", "target"))
    dy = (np.where(x > 0, x, slope * x) - target) / x[0, 0].size
    formulas = dy * np.where(x > 0, 1, slope), (dy * np.minimum(x, 0)).sum((0, 2, 3)).reshape(slope.shape)
    found = ReferenceEvaluator(result).run(["input_gradient", "slope_gradient"], feeds)
    for want, got in zip(formulas, found, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())
    assert bool(op_counts(result)["Cast"]) == bool(options)


def test_the_check_rounds_as_the_reference_does():
    model = parse("(bfloat16[4] x) => (bfloat16[4] y) { s = Add(x, x)  t = Mul(s, x)  y = Sub(t, x) }")
    feeds = {"x": np.array([1.3, 257, 3e19, -0.7], ml_dtypes.bfloat16)}
    found = fuser.runtime.Runtime().load_in_true_half(fuser.files.load(model)).run(feeds)
    with np.errstate(over="ignore"):
        assert found["y"].tolist() == ReferenceEvaluator(model).run(None, feeds)[0].tolist()


def test_a_model_that_stays_in_fp32_for_want_of_samples_says_so():
    model = parse("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    notes = fuser.optimize(model, precision="fp16", tune=False).report.notes
    assert any("stays in fp32" in note and "--samples" in note for note in notes)


def test_the_summary_says_when_convert_io_had_no_effect():
    model = parse("(float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    result = fuser.optimize(model, precision="fp16", convert_io=True, block_ops=["MatMul"], tune=False)
    assert result.model.graph.input == model.graph.input
    assert "despite --convert-io" in " ".join(result.report.notes)
