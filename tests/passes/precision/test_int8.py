import json
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fuser
from fuser.runtime.timing import Speedup
from models.feeds import save_feeds
from models.samples import SAMPLES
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
    return [numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8]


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
    model = parse(f"{TOKENS} {{ y = MatMul(x, w) }}", w=normal(64, 64))
    result = fuser.optimize(model, precision="int8", tune=False, tolerance=1)
    assert "MatMulInteger" in ops(result.model) and any("Without --samples" in n for n in result.report.notes)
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
        return Speedup(1, 1, *[speedup if is_final else 2] * 3)

    def progress(line):
        nonlocal is_final
        is_final |= line == "checking the accuracy on all samples"

    is_final = False
    monkeypatch.setattr("fuser.runtime.timing.compare", compare)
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
