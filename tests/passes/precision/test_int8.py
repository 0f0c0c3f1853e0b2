import json
import tracemalloc
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fuser
from fuser.runtime.timing import Latency, Speedup
from models.feeds import save_feeds
from models.samples import SAMPLES
from tests.passes.precision.forms import forms_of, in_form, relative_error
from tests.support import normal, op_counts, ops, parse, random_feeds, run

IMAGE = "(float[N, 16, H, W] x) => (float[N, C, H2, W2] y)"
TOKENS = "(float[N, T, 64] x) => (float[N, T, 64] y)"
W, V = normal(16, 16, 1, 1) / 4, normal(16, 16, 1, 1, seed=1) / 4
FLOAT_KERNELS = {"Conv", "FusedConv", "MatMul", "Gemm", "FusedGemm", "FusedMatMul"}


def between_convs(body, opset=17, **weights):
    return parse(
        f"{IMAGE} {{ a = Conv(x, w)  {body}  y = Conv(b, v) }}", opset, **{"w": W, "v": V, **weights}
    )


def samples_for(model, count=8):
    return [random_feeds(model, 6, seed) for seed in range(1, count + 1)]


def quantized(model, samples=None, error=0.05, **options):
    """Judged on an input that it has not seen, as written and as loaded, by the relative RMS error."""
    options = {"precision": "int8", "tune": False, "tolerance": 1, **options}
    result = fuser.optimize(model, samples=samples or samples_for(model), **options)
    onnx.checker.check_model(result.model, full_check=True)
    feeds = random_feeds(model, 7)
    for optimized in (False, True):
        for want, got in zip(run(model, feeds), run(result.model, feeds, optimized), strict=True):
            assert np.linalg.norm(got - want) <= error * np.linalg.norm(want)
    return result


def kept(result):
    return result.report.passes["int8"].details["kept_in_fp32"]


def profile_in_which(int8_time):
    """Stands in for onnxruntime's profile. Each site takes 1 ms in fp32."""

    def by_site(trace, owners, lowering):
        is_int8 = any(node.op_type == "QLinearConv" for node in trace.graph.node)
        return Counter({site.name: int8_time(site.name) if is_int8 else 1 for site in lowering.sites})

    return by_site


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize(
    "body",
    [
        "b = Relu(a)",
        "b = HardSwish(a)",
        "b = HardSigmoid(a)",
        "b = LeakyRelu(a)",
        "b = Gelu(a)",
        "s = Sigmoid(a)  b = Mul(a, s)",
        "r = Relu(a)  c = Conv(r, v)  b = Add(c, r)",
        "p = GlobalAveragePool(a)  c = Conv(p, v)  g = HardSigmoid(c)  b = Mul(a, g)",
        "r = Relu(a)  b = MaxPool<kernel_shape=[2, 2]>(r)",
        "r = Relu(a)  b = AveragePool<kernel_shape=[2, 2]>(r)",
    ],
)
def test_a_region_stays_in_bytes(body, target, as_loaded):
    result = quantized(between_convs(body, 20), target=target).model
    counts = op_counts(as_loaded(result))
    assert counts["QuantizeLinear"] == counts["DequantizeLinear"] == 1 and not FLOAT_KERNELS & set(counts)
    assert target == "cpu" or {node.domain for node in result.graph.node} == {""}


def test_a_long_branching_graph_is_converted_only_at_its_ends(as_loaded):
    sample = SAMPLES["db-neck"]
    result = fuser.optimize(
        sample.build(), precision="int8", samples=sample.feeds(4), tune=False, tolerance=1
    )
    loaded = as_loaded(result.model)
    sources = {name: node.op_type for node in loaded.graph.node for name in node.output}
    requantized = [
        sources.get(node.input[0]) for node in loaded.graph.node if node.op_type == "QuantizeLinear"
    ]
    assert "DequantizeLinear" not in requantized and "Resize" in ops(loaded)


def test_a_float_pool_between_byte_convs_loads():
    model = between_convs("r = Relu(a)  [pool] b = AveragePool<kernel_shape=[2, 2]>(r)")
    assert set(kept(quantized(model, block_nodes=["pool"]))) == {"pool"}


def test_uneven_channels_are_equalized():
    gains = np.geomspace(1, 30, 16, dtype=np.float32)[:, None, None]
    quantized(between_convs("b = Relu(a)", w=W * gains[:, None], v=V / gains), error=0.04)


def test_a_concat_keeps_parts_of_any_range():
    body = "a = Conv(x, w)  r = Relu(a)  c = Conv(x, v)  y = Concat<axis=1>(r, c)"
    model = parse(f"{IMAGE} {{ {body} }}", w=W * 300, v=V)
    feeds = random_feeds(model)
    want, got = (run(each, feeds, optimized=True)[0][:, 16:] for each in (model, quantized(model).model))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def byte_weights(model):
    tables = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    stored = (each for each in model.graph.initializer if each.name not in tables)
    return [numpy_helper.to_array(each) for each in stored if each.data_type == onnx.TensorProto.INT8]


@pytest.mark.parametrize("name", ["pplcnet", "transformer", "yolo"])
def test_no_pair_of_products_can_saturate_without_vnni(name, as_loaded):
    """As loaded, since onnxruntime may quantize further weights by itself."""

    def largest_pair(**options):
        options |= {
            "samples": SAMPLES[name].feeds(4),
            "tune": False,
            "tolerance": 1,
            "block_ops": ["HardSwish"],
        }
        result = fuser.optimize(SAMPLES[name].build(), precision="int8", **options).model
        return 2 * 255 * max(np.abs(each.astype(int)).max() for each in byte_weights(as_loaded(result)))

    assert largest_pair() < 2**15 < largest_pair(full_range_weights=True)


def test_an_outlier_among_the_samples_does_not_coarsen_the_grid():
    model = between_convs("b = Relu(a)")
    samples = samples_for(model, 16)
    samples[0]["x"][0, 0, 0, 0] = 1e4
    quantized(model, samples, tolerance=1e3)


def test_constant_channels_and_infinite_masks_survive():
    dead = W * (np.arange(16) % 2)[:, None, None, None].astype(np.float32)
    mask = np.float32([0, -np.inf] * 8)[:, None, None]
    result = quantized(between_convs("m = Add(a, mask)  b = Sigmoid(m)", w=dead, mask=mask), passes=["int8"])
    assert "QLinearConv" in ops(result.model)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    body = "a = Conv(x, w)  r = Relu(a)  c = Conv(r, v)  y = GlobalAveragePool(c)"
    model = parse(f"{IMAGE} {{ {body} }}", w=W, v=V)

    def peak(count):
        save_feeds([{"x": normal(1, 16, 64, 64, seed=seed)} for seed in range(count)], tmp_path / str(count))
        tracemalloc.start()
        fuser.optimize(model, precision="int8", samples=tmp_path / str(count), tune=False, verify=False)
        _, found = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return found

    assert peak(8) * 1.5 > peak(48)


@pytest.mark.parametrize(
    "middle",
    [
        "b = Relu(a)",
        "b = Gelu(a)",
        "p = MatMul(x, u)  g = Gelu(p)  b = Mul(g, a)",
        "p = MatMul(x, u)  s = Sigmoid(p)  g = Mul(p, s)  b = Mul(g, a)",
    ],
)
def test_a_feed_forward_block_is_one_kernel_for_each_layer_even_with_an_outlying_channel(middle, as_loaded):
    gains = np.float32([60] + [1] * 63)
    weights = {
        "w": normal(64, 64) / 8 * gains,
        "bias": normal(64),
        "v": normal(64, 64, seed=1) / gains[:, None],
    }
    weights |= {"u": normal(64, 64, seed=2) / 8} if "(x, u)" in middle else {}
    text = f"{TOKENS} {{ m = MatMul(x, w)  a = Add(m, bias)  {middle}  y = MatMul(b, v) }}"
    counts = op_counts(as_loaded(quantized(parse(text, 20, **weights), error=0.1).model))
    assert counts["DynamicQuantizeMatMul"] + counts["MatMulIntegerToFloat"] == 2 + ("u" in weights)
    assert not FLOAT_KERNELS & set(counts) and not counts["Cast"]


def test_without_samples_only_dense_layers_are_quantized():
    model = parse(
        f"{TOKENS} {{ [first] a = MatMul(x, w)  r = Relu(a)  [second] y = MatMul(r, w2) }}",
        w=normal(64, 64),
        w2=normal(64, 64, seed=1),
    )
    report = fuser.optimize(model, precision="int8", tune=False).report
    assert report.passes["int8"].details["forms"] == {"first": "int8-weights", "second": "int8-rotated"}
    assert not report.verification.verified
    with pytest.raises(fuser.InputError, match="--samples"):
        fuser.optimize(between_convs("b = Relu(a)"), precision="int8", tune=False)


def test_the_search_keeps_the_harmful_layer_and_names_it():
    body = "[fine] z = Conv(x, v)  [cancels] a = Conv(x, w)  s = Conv(x, ones)  y = Sub(a, s)"
    header = "(float[N, 16, H, W] x) => (float[N, 16, H, W] y, float[N, 16, H, W] z)"
    model = parse(f"{header} {{ {body} }}", w=1 + W / 100, v=V, ones=np.ones_like(W))
    result = quantized(model, passes=["int8"], tolerance=None)
    assert "budget" in kept(result)["cancels"] and "fine" not in kept(result)


def test_when_the_budget_admits_nothing_the_result_is_the_fp32_one():
    model = between_convs("b = Relu(a)")
    result = quantized(model, tolerance=1e-9)
    assert result.model == fuser.optimize(model, tune=False).model
    assert result.report.verification.verified and "stays in fp32" in " ".join(result.report.notes)


@pytest.mark.parametrize("speedup", [0.5, 2])
def test_int8_is_kept_only_if_it_beats_the_fp32_result(speedup, monkeypatch):
    def compare(baseline, candidate, *_):
        """int8 wins each comparison but the last, which is with the finished fp32 model."""
        ratio = speedup if is_final else 2
        return Speedup(Latency(1, 1, ratio), *[ratio] * 4)

    def progress(line):
        nonlocal is_final
        is_final |= line.startswith("checking the accuracy")

    is_final = False
    monkeypatch.setattr("fuser.runtime.timing.compare", compare)
    monkeypatch.setattr("fuser.tuning.site_times._by_site", profile_in_which(lambda site: 0.1))
    result = quantized(between_convs("b = Relu(a)"), tune=True, progress=progress)
    assert ("QLinearConv" in ops(result.model)) == (speedup > 1)
    assert ("stays in fp32" in " ".join(result.report.notes)) == (speedup < 1)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_plan_replays_byte_for_byte(precision, tmp_path):
    model, samples, plan = (
        SAMPLES["yolo"].build(),
        SAMPLES["yolo"].feeds(4, scale=0.25),
        tmp_path / "plan.json",
    )
    first = fuser.optimize(
        model, precision=precision, samples=samples, tolerance=0.05, report=plan, tune=False
    )
    assert json.loads(plan.read_text())["passes"]["int8" if precision == "int8" else "float-to-half"][
        "rewrites"
    ]
    assert fuser.optimize(model, samples=samples, plan=plan, tune=False).model == first.model


def test_a_quantized_model_is_not_quantized_again():
    model = between_convs("b = Relu(a)")
    again = quantized(quantized(model).model, samples_for(model), error=1e-3)
    assert not again.report.passes["int8"].rewrites and "already quantized" in " ".join(again.report.notes)


def test_other_targets_get_qdq_or_a_refusal():
    model = between_convs("b = Relu(a)")
    assert set(ops(quantized(model, target="openvino").model)) >= {
        "Conv",
        "QuantizeLinear",
        "DequantizeLinear",
    }
    with pytest.raises(fuser.InputError, match="CUDA"):
        fuser.optimize(model, precision="int8", target="cuda")


def test_a_layer_that_measures_slower_stays_in_fp32_and_shows_its_time(monkeypatch):
    monkeypatch.setattr("fuser.runtime.timing.compare", lambda *_: Speedup(Latency(2, 1, 2), 2, 2, 2, 2))
    monkeypatch.setattr("fuser.tuning.site_times._by_site", profile_in_which({"b": 0.1, "y": 3}.get))
    result = quantized(between_convs("b = Relu(a)"), tune=True, passes=["int8"])
    details = result.report.passes["int8"].details
    assert details["forms"].keys() == {"a", "b"} and details["fp32_milliseconds"] == {"y": 1}
    assert "faster in fp32" in kept(result)["y"]


@pytest.mark.parametrize("form", ["int8", "float-per-channel", "float-per-tensor"])
@pytest.mark.parametrize("body", ["b = Gelu(a)", "b = HardSwish(a)", "s = Sigmoid(a)  b = Mul(a, s)"])
def test_each_form_of_a_gate_is_right_and_needs_no_transposes(body, form, as_loaded, tmp_path):
    model = between_convs(body, 20)
    result = in_form(model, form, samples_for(model), tmp_path)
    assert form in forms_of(result) and relative_error(model, result.model, random_feeds(model, 7)) < 0.05
    counts = op_counts(as_loaded(result.model))
    assert counts["Transpose"] == 2 and not FLOAT_KERNELS & set(counts)


@pytest.mark.parametrize("body", ["b = Max(a, low)", "b = Min(a, high)", "b = Clip(a, low, high)"])
def test_a_bound_stays_in_bytes(body, as_loaded):
    bounds = {name: number for name, number in {"low": -0.4, "high": 1.5}.items() if name in body}
    counts = op_counts(as_loaded(quantized(between_convs(body, **bounds)).model))
    assert counts["QuantizeLinear"] == counts["DequantizeLinear"] == 1


def test_padded_channels_change_no_answer():
    body = "a = Conv(x, w)  r = Relu(a)  d = Conv<group=24, pads=[2, 2, 2, 2]>(r, k)  y = Conv(d, v)"
    weights = {"w": normal(24, 3, 3, 3) / 5, "k": normal(24, 1, 5, 5) / 5, "v": normal(8, 24, 1, 1)}
    result = quantized(
        parse(f"(float[N, 3, H, W] x) => (float[N, 8, H2, W2] y) {{ {body} }}", **weights), passes=["int8"]
    )
    assert {each.shape for each in byte_weights(result.model)} >= {(24, 4, 3, 3), (32, 1, 5, 5)}


def test_a_conv_transpose_becomes_a_conv_in_bytes(as_loaded):
    model = between_convs(
        "r = Relu(a)  t = ConvTranspose<strides=[2, 2]>(r, k)  b = Relu(t)", k=normal(16, 16, 2, 2)
    )
    assert not {"ConvTranspose", *FLOAT_KERNELS} & set(ops(as_loaded(quantized(model).model)))


@pytest.mark.parametrize(("mean", "is_kept"), [(9000, True), (3, False)])
def test_a_conv_of_values_far_from_zero_stays_in_fp32(mean, is_kept):
    model = parse("(float[1, 8, 8, 8] x) => (float[1, 16, 8, 8] y) { y = Conv(x, w) }", w=normal(16, 8, 1, 1))
    samples = [{"x": normal(1, 8, 8, 8, seed=seed) + mean} for seed in range(4)]
    result = fuser.optimize(model, precision="int8", samples=samples, tune=False, tolerance=1)
    kept = result.report.passes["int8"].details["kept_in_fp32"]
    assert ("far from zero" in kept.get("y", "")) == is_kept


def test_convs_within_a_branch_are_quantized_unless_no_sample_runs_it():
    def branch(p):
        nodes = f"{p}a = Conv(x, {p}w)  {p}r = Relu({p}a)  {p}y = Conv({p}r, v)"
        return f"{p} () => (float[N, 16, H, W] {p}y) {{ {nodes} }}"

    body = f"y = If(flag) <then_branch = {branch('t')}, else_branch = {branch('e')}>"
    model = parse(
        f"(float[N, 16, H, W] x, bool flag) => (float[N, 16, H, W] y) {{ {body} }}", tw=W, ew=-W, v=V
    )
    samples = [{**each, "flag": np.array(True)} for each in samples_for(model)]
    result = quantized(model, samples, passes=["int8"])
    assert result.report.passes["int8"].details["forms"].keys() == {"ta", "tr", "ty"}
    assert kept(result)["ea"] == "no sample reaches it"


def test_onnxruntimes_own_fused_convs_are_quantized():
    body = 'b = com.microsoft.FusedConv<activation="LeakyRelu", activation_params=[0.3]>(a, w, bias, a)'
    assert not FLOAT_KERNELS & set(ops(quantized(between_convs(body, bias=normal(16))).model))


def looped(nodes, shape):
    state = f"(int64 i, bool go, float[{shape}] s) => (bool more, float[{shape}] o)"
    return f"y = Loop(turns, , p) <body = turn {state} {{ more = Identity(go)  {nodes} }}>"


def test_a_loop_whose_images_shrink_keeps_only_its_own_convs_in_fp32():
    loop = looped("a = Conv(s, w)  o = Conv(a, k)", "?, 16, ?, ?")
    weights = {"w": W, "k": normal(16, 16, 2, 2) / 8, "turns": np.array(3)}
    result = quantized(parse(f"{IMAGE} {{ p = Conv(x, w)  {loop} }}", **weights), passes=["int8"])
    assert "QLinearConv" in ops(result.model) and "change shape" in kept(result)["o"]
    assert "number of channels" in kept(result)["a"]


def test_dense_layers_are_quantized_in_a_loop_whose_sequence_grows():
    loop = looped("a = MatMul(s, v)  o = Concat<axis=0>(s, a)", "?, 64")
    weights = {"w": normal(64, 64) / 8, "v": normal(64, 64, seed=1) / 8, "turns": np.array(3)}
    model = parse(f"(float[N, 64] x) => (float[M, 64] y) {{ p = MatMul(x, w)  {loop} }}", **weights)
    assert "2 of 2 layers are in int8." in quantized(model).report.notes


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("body", ["b = LeakyRelu(a)", "b = LeakyRelu<alpha=0.4>(a)"])
def test_leaky_relu_as_a_sum_is_right(body, target, as_loaded, tmp_path):
    model = between_convs(body, 20)
    result = in_form(model, "int8-sum", samples_for(model), tmp_path, target=target)
    assert (
        "int8-sum" in forms_of(result) and relative_error(model, result.model, random_feeds(model, 7)) < 0.05
    )
    counts = op_counts(as_loaded(result.model))
    assert counts["Transpose"] == 2 and not {"QLinearLeakyRelu", *FLOAT_KERNELS} & set(counts)
    assert counts["QLinearAdd"] == 1
