"""Dense layers, tables and recurrent layers in int8 and int4."""

import numpy as np
import onnx
import pytest
from fuser.passes.precision.integer import dense
from fuser.passes.precision.integer.products import multiply

import fuser
from tests.passes.precision.forms import forms_of, in_form, relative_error
from tests.support import normal, op_counts, parse, random_feeds, run

W, V = normal(64, 128) / 8, normal(128, 64, seed=1) / 8
FORMS = {
    "int8": 0.04,
    "int8-mixed": 0.04,
    "int8-rows": 0.04,
    "int8-rotated": 0.04,
    "int8-blocks": 0.02,
    "int4-blocks-32": 0.2,
}


def feed_forward(opset=21, batch="N"):
    body = "n = LayerNormalization(x, g)  m = MatMul(n, w)  a = Add(m, b)  r = Relu(a)  y = MatMul(r, v)"
    text = f"(float[{batch}, T, 64] x) => (float[{batch}, T, 64] y) {{ {body} }}"
    return parse(text, opset, g=np.ones(64, np.float32), w=W, b=normal(128), v=V)


def samples_for(model):
    return [random_feeds(model, 6, seed) for seed in range(1, 9)]


def optimized(model, samples, **options):
    return fuser.optimize(model, **{"precision": "int8", "samples": samples, "tune": False, **options})


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_right_and_runs_in_integers(form, target, tmp_path, as_loaded):
    model = feed_forward()
    result = in_form(model, form, samples_for(model), tmp_path, form[:4], target=target)
    assert forms_of(result) == {form} and result.report.verification.verified
    assert relative_error(model, result.model, random_feeds(model, 7)) < FORMS[form]
    assert target == "cpu" or {node.domain for node in result.model.graph.node} == {""}
    counts = op_counts(as_loaded(result.model))
    assert counts["DynamicQuantizeMatMul"] + counts["MatMulIntegerToFloat"] + counts["MatMulNBits"] == 2
    assert run(result.model, {"x": np.zeros((2, 0, 64), np.float32)})[0].shape == (2, 0, 64)


@pytest.mark.parametrize("form", ["int8", "int4-blocks-32"])
def test_weights_are_fitted_to_the_samples(form, tmp_path):
    """Rounding to the nearest level errs by 1.1% and 8% here."""
    model = parse(
        "(float[1, T, 64] x) => (float[1, T, 128] y) { m = MatMul(x, w)  y = Add(m, b) }",
        21,
        w=W,
        b=normal(128),
    )
    *samples, unseen = [
        {"x": np.tanh(normal(1, 64, 3, seed=seed) / 9) @ np.sign(normal(3, 64)) + 0.3} for seed in range(17)
    ]
    result = in_form(model, form, samples, tmp_path, form[:4])
    want, got = (run(each, unseen)[0] - normal(128) for each in (model, result.model))
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < (0.006 if form == "int8" else 0.025)


def test_blocks_round_the_weights_of_loud_inputs_more_finely(tmp_path):
    """Without the scaling, this errs by 8.6%."""
    model = parse("(float[1, T, 64] x) => (float[1, T, 128] y) { y = MatMul(x, w) }", 21, w=W)
    loudness = np.where(np.arange(64) % 32, 1, 12).astype(np.float32)
    *samples, unseen = [{"x": normal(1, 64, 64, seed=seed) * loudness} for seed in range(17)]
    result = in_form(model, "int4-blocks-32", samples, tmp_path, "int4")
    assert relative_error(model, result.model, unseen) < 0.065


def test_a_rows_answer_does_not_depend_on_its_batch():
    text = "(float[N, 64] x) => (float[N, 64] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v) }"
    model = parse(text, w=W, v=V)
    result = optimized(model, [{"x": normal(1, 64, seed=seed)} for seed in range(32)])
    batch = {"x": normal(2, 64) * np.float32([[1], [1000]])}
    want, got = (run(each, batch, optimized=True)[0][0] for each in (model, result.model))
    assert forms_of(result) and np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def test_without_samples_a_raw_input_of_any_unit_is_safe():
    units = np.geomspace(1e-2, 1e5, 64, dtype=np.float32)
    body = "s = Div(x, units)  a = MatMul(s, w)  r = Relu(a)  y = MatMul(r, v)"
    text = f"(float[N, 64] x) => (float[N, 64] y) {{ {body} }}"
    model = parse(text, units=units, w=W, v=V)
    result = optimized(model, None)
    assert relative_error(model, result.model, {"x": normal(9, 64) * units}) < 0.04
    assert result.report.after.bytes < 0.45 * result.report.before.bytes


def language_model():
    table = normal(512, 64) / 2
    body = "e = Gather(table, ids)  m = MatMul(e, w)  r = Relu(m)  h = MatMul(r, v)  logits = MatMul(h, head)"
    model = parse(
        f"(int64[N, T] ids) => (float[N, T, 512] logits) {{ {body} }}",
        table=table,
        head=table.T.copy(),
        w=W,
        v=V,
    )
    return model, [{"ids": np.random.default_rng(seed).integers(-512, 512, (2, 9))} for seed in range(9)]


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("form", ["int8", "int8-rotated", "int8-blocks"])
def test_a_tied_table_is_stored_once(form, target, tmp_path, as_loaded):
    model, (unseen, *samples) = language_model()
    result = in_form(model, form, samples, tmp_path, target=target)
    assert sum(np.prod(each.dims) == 512 * 64 for each in result.model.graph.initializer) == 1
    assert relative_error(model, result.model, unseen) < 0.05 and result.report.verification.metric == "kl"
    counts = op_counts(as_loaded(result.model))
    assert counts["DynamicQuantizeMatMul"] + counts["MatMulIntegerToFloat"] + counts["MatMulNBits"] == 3


def test_a_table_that_is_read_through_a_transpose_is_quantized_too():
    body = "e = Gather(table, ids)  head = Transpose(table)  logits = MatMul(e, head)"
    model = parse(f"(int64[N, T] ids) => (float[N, T, 512] logits) {{ {body} }}", table=normal(512, 64) / 8)
    result = optimized(model, language_model()[1], passes=["int8", "shared-constants"])
    assert "2 of 2 layers" in " ".join(result.report.notes)
    assert result.report.after.bytes < 0.35 * result.report.before.bytes


def test_int4_gives_eight_bits_to_the_layers_that_need_them():
    model, samples = language_model()
    loose, tight = (optimized(model, samples, precision="int4", tolerance=each) for each in (1, 0.005))
    assert "int4-blocks-64" in forms_of(loose) and forms_of(tight) == {"int8-blocks"}


def test_cuda_gets_only_blocks():
    model = feed_forward(17)
    assert op_counts(optimized(model, samples_for(model), target="cuda").model)["MatMulNBits"] == 2


def test_layers_in_both_branches_and_in_a_loop_share_their_weights():
    def block(p, x):
        return f"{p}a = MatMul({x}, w)  {p}r = Tanh({p}a)  {p}y = MatMul({p}r, v)"

    nodes = f"d = Identity(c)  {block('l', 's')}"
    step = f"(int64 i, bool c, float[1, 64] s) => (bool d, float[1, 64] ly) {{ {nodes} }}"
    once = f"t () => (float[1, 64] ty) {{ {block('t', 'x')} }}"
    looped = f"e () => (float[1, 64] ey) {{ ey = Loop<body = l {step}>(three, , x) }}"
    branches = f"then_branch = {once}, else_branch = {looped}"
    model = parse(
        f"(float[1, 64] x, bool flag) => (float[1, 64] y) {{ y = If<{branches}>(flag) }}", w=W, v=V, three=3
    )
    samples = [{"x": normal(1, 64, seed=seed), "flag": np.array(seed % 4 > 1)} for seed in range(16)]
    result = optimized(model, samples, tolerance=1)
    assert "4 of 4 layers" in " ".join(result.report.notes) and result.report.verification.verified
    assert result.report.after.bytes < 0.4 * result.report.before.bytes
    assert max(relative_error(model, result.model, each) for each in samples) < 0.1


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_loads_in_branches_that_share_their_weights(form, target, tmp_path):
    then, other = (f"{p} () => (float[1, T, 512] {p}y) {{ {p}y = MatMul(x, w) }}" for p in "te")
    body = f"y = If<then_branch = {then}, else_branch = {other}>(flag)"
    text = f"(float[1, T, 256] x, bool flag) => (float[1, T, 512] y) {{ {body} }}"
    model = parse(text, 21, w=normal(256, 512) / 16)
    samples = [{"x": normal(1, 64, 256, seed=seed), "flag": np.array(seed % 4 > 1)} for seed in range(8)]
    result = in_form(model, form, samples, tmp_path, form[:4], target=target)
    assert forms_of(result) == {form}
    assert result.report.after.bytes < (0.22 if "int4" in form else 0.3) * result.report.before.bytes
    assert max(relative_error(model, result.model, each) for each in samples[1:3]) < FORMS[form]


def test_branches_that_another_tool_quantized_in_blocks_still_load():
    def branch(p):
        nodes = f"{p}w = DequantizeLinear<axis=0, block_size=32>({p}q, {p}s)  {p}y = MatMul(x, {p}w)"
        return f"{p} () => (float[1, 128] {p}y) {{ {nodes} }}"

    body = f"y = If<then_branch = {branch('t')}, else_branch = {branch('e')}>(flag)"
    model = parse(f"(float[1, 64] x, bool flag) => (float[1, 128] y) {{ {body} }}", 21)
    for attribute in model.graph.node[0].attribute:
        for name, array in {"q": (W * 100).astype(np.int8), "s": np.full((2, 128), 0.01, np.float32)}.items():
            attribute.g.initializer.append(onnx.numpy_helper.from_array(array, attribute.g.name + name))
    result = fuser.optimize(model, passes=["shared-constants"], verify=False, tune=False)
    assert relative_error(model, result.model, {"x": normal(1, 64), "flag": np.array(True)}) < 0.02


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_recurrent_layers(op_type, gates, target):
    node = f'"", y = {op_type}<hidden_size=32, direction="bidirectional">(x, w, r)'
    weights = {"w": normal(2, 32 * gates, 48) / 12, "r": normal(2, 32 * gates, 32) / 12}
    model = parse(f"(float[T, 1, 48] x) => (float[2, 1, 32] y) {{ {node} }}", **weights)
    result = optimized(model, samples_for(model), target=target)
    assert relative_error(model, result.model, random_feeds(model)) < 0.04
    assert result.report.after.bytes < 0.35 * result.report.before.bytes
    assert ("DynamicQuantizeLSTM" in op_counts(result.model)) == ((op_type, target) == ("LSTM", "cpu"))


def test_onnxruntimes_attention():
    body = "n = LayerNormalization(x, g)  y = com.microsoft.Attention<num_heads=2>(n, w, b)"
    model = parse(
        f"(float[N, T, 64] x) => (float[N, T, 64] y) {{ {body} }}",
        g=np.ones(64, np.float32),
        w=normal(64, 192) / 9,
        b=normal(192),
    )
    result = optimized(model, samples_for(model), target="cpu").model
    assert "QAttention" in op_counts(result) and relative_error(model, result, random_feeds(model)) < 0.03


def test_a_model_published_in_fp16_keeps_its_interface():
    body = "a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v)"
    text = f"(float16[1, T, 64] x) => (float16[1, T, 64] y, float16[1, T, 128] r) {{ {body} }}"
    model = parse(text, w=W.astype(np.float16), v=V.astype(np.float16))
    result = optimized(model, samples_for(model)).model
    assert (
        op_counts(result)["MatMulInteger"] == 2 and relative_error(model, result, random_feeds(model)) < 0.04
    )
    assert {each.type.tensor_type.elem_type for each in (*result.graph.input, *result.graph.output)} == {
        onnx.TensorProto.FLOAT16
    }


def test_the_count_of_layers_includes_those_that_have_no_form():
    model = feed_forward(17)
    model.graph.input.append(onnx.helper.make_tensor_value_info("v", onnx.TensorProto.FLOAT, V.shape))
    assert "1 of 2 layers" in " ".join(optimized(model, samples_for(model)).report.notes)


def test_layers_that_int4_leaves_in_8_bits_are_counted_as_such():
    text = "(float[N, 37] x) => (float[N, 128] y) { a = MatMul(x, odd)  r = Relu(a)  y = MatMul(r, w) }"
    model = parse(text, 21, odd=normal(37, 64), w=W)
    result = optimized(model, samples_for(model), precision="int4", tolerance=1)
    assert "1 of 2 layers are in int4, and 1 in int8." in result.report.notes


@pytest.mark.parametrize(("widths", "note"), [({64}, "1 of 2 layers"), ({64, 128}, "could not be written")])
def test_a_layer_whose_rewrite_is_refused_is_not_counted(widths, note, monkeypatch):
    def refusing(patch, x, weights, *others):
        fuser.require(len(weights.scale) not in widths)
        return multiply(patch, x, weights, *others)

    monkeypatch.setattr(dense, "multiply", refusing)
    model = feed_forward()
    report = optimized(model, samples_for(model), tolerance=1).report
    assert note in " ".join(report.notes)
    assert "could not be written" in report.passes["int8"].details["kept_in_fp32"]["y"]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_calibrated_plan_needs_its_samples(precision, tmp_path):
    model, plan = feed_forward(), tmp_path / "plan.json"
    first = optimized(model, samples_for(model), precision=precision, tolerance=1, report=plan)
    assert fuser.optimize(model, samples=samples_for(model), plan=plan, tune=False).model == first.model
    with pytest.raises(fuser.InputError, match="--samples again"):
        fuser.optimize(model, plan=plan, tune=False)


@pytest.mark.parametrize("metric", ["auto", "cosine", "top1", "kl"])
def test_a_classifier_without_a_batch_axis(metric):
    model = parse("(float[128] x) => (float[64] logits) { t = Tanh(x)  logits = MatMul(t, v) }", v=V)
    result = optimized(model, samples_for(model), metric=metric, tolerance=1)
    assert forms_of(result) and relative_error(model, result.model, random_feeds(model)) < 0.04
