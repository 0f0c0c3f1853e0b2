"""Which options `optimize` tries, and what it says of them. Speeds are made up, so that nothing is timed."""

import json
from pathlib import Path

import onnx
import pytest

import fuser
from fuser.files import to_proto
from fuser.runtime.timing import Latency, Speedup
from fuser.tuning.cost_model import CostModel
from tests.encoders import VOCABULARY, WIDTH, encoder, masked_feeds
from tests.support import normal, op_counts, parse

CONV = parse(
    "(float[N,16,H,W] x) => (float[N,16,H,W] y) { a = Conv(x, w)  y = Relu(a) }", w=normal(16, 16, 1, 1)
)
DENSE = parse("(float[32,256] x) => (float[32,256] y) { y = MatMul(x, w) }", w=normal(256, 256))
ROWS = [{"x": normal(32, 256, seed=seed)} for seed in range(8)]
CPU_INFO = Path("/proc/cpuinfo")


@pytest.fixture
def speed(monkeypatch):
    """Takes the function of a model that gives its speed."""

    def use(speed_of):
        def compare(runtime, baseline, candidate, *_, **__):
            ratio = speed_of(to_proto(candidate)) / speed_of(to_proto(baseline))
            return Speedup(Latency(1, 1 / ratio, ratio), ratio, ratio, ratio, ratio)

        monkeypatch.setattr("fuser.runtime.timing.compare", compare)
        monkeypatch.setattr(
            "fuser.optimizer.lossy.time_sites", lambda _, lowering, *rest: (CostModel.untimed(lowering), {})
        )

    return use


def advice(model, **options):
    report = fuser.optimize(model, threads=1, **options).report
    return {each.option: round(each.speedup, 2) for each in report.advice}


def is_static(model):
    return all(size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim)


def fused_and_static(model):
    return (1.3 if op_counts(model)["FusedConv"] else 1) * (1.5 if is_static(model) else 1)


def test_each_option_is_given_its_own_gain_and_never_twice(speed):
    speed(fused_and_static)
    assert advice(CONV) == {"--target cpu": 1.3, "--fix-shape": 1.5}
    assert advice(CONV, target="cpu") == {"--fix-shape": 1.5}
    assert advice(CONV, fix_shape=True) == {"--target cpu": 1.3}


def test_a_small_gain_is_not_mentioned(speed):
    speed(lambda model: 1.09 if is_static(model) else 1)
    assert advice(CONV) == {}


def test_samples_of_several_sizes_rule_out_a_fixed_shape(speed):
    speed(fused_and_static)
    samples = [{"x": normal(1, 16, size, size)} for size in (8, 9)]
    assert list(advice(CONV, samples=samples)) == ["--target cpu"]


@pytest.mark.parametrize(
    "options", [{"tune": False}, {"verify": False}, {"passes": "simplify"}, {"plan": "plan.json"}]
)
def test_no_draft_is_built(speed, options, monkeypatch, tmp_path):
    speed(fused_and_static)
    monkeypatch.chdir(tmp_path)
    fuser.optimize(CONV, tune=False, report="plan.json")
    monkeypatch.delattr("fuser.optimizer.advice.draft")
    assert advice(CONV, **options) == {}


def test_what_the_time_did_not_reach_is_named(speed):
    speed(fused_and_static)
    report = fuser.optimize(CONV, time_limit=0).report
    assert not report.advice and "No time was left to estimate the gain of --target cpu" in report.notes[-1]


def test_the_summary_and_the_report_have_the_figure(speed, command):
    speed(fused_and_static)
    onnx.save(CONV, "in.onnx")
    assert "--fix-shape: about 1.50x" in command("optimize", "in.onnx", "out.onnx", "--report", "r.json").out
    assert json.loads(Path("r.json").read_text())["advice"][0]["speedup"] == pytest.approx(1.3)
    assert not is_static(onnx.load("out.onnx"))


def test_last_token(speed):
    def by_positions(model):
        output = model.graph.output[0]
        return 2 if output.name == "logits" and output.type.tensor_type.shape.dim[1].dim_value else 1

    speed(by_positions)
    outputs = f"float[B, S, {VOCABULARY}] logits"
    model = encoder("logits = MatMul(last, head_weights)", outputs, head_weights=normal(WIDTH, VOCABULARY))
    samples = [masked_feeds([[1]]), masked_feeds([[1, 1, 1, 1]])]
    assert advice(model, samples=samples) == {"--last-token": 2}
    assert advice(model, samples=samples, last_token=True) == {}


def int8_is_faster(model):
    return 2 if any(tensor.data_type == onnx.TensorProto.INT8 for tensor in model.graph.initializer) else 1


def test_a_draft_keeps_the_results_precision(speed):
    speed(lambda model: int8_is_faster(model) * fused_and_static(model))
    model = parse("(float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }", w=normal(256, 256))
    assert advice(model, samples=ROWS, precision="int8", tolerance=1) == {"--fix-shape": 1.5}


@pytest.mark.skipif(not (CPU_INFO.exists() and "vnni" in CPU_INFO.read_text()), reason="needs VNNI")
def test_full_range_weights_are_advised_only_if_they_fit_the_budget(speed):
    speed(int8_is_faster)
    options = {"samples": ROWS, "precision": "int8", "metric": "cosine", "opset": 17}
    narrow, full = (
        fuser.optimize(DENSE, tolerance=1, full_range_weights=each, **options).report.trade[0].error
        for each in (False, True)
    )
    between = (narrow * full) ** 0.5
    assert advice(DENSE, tolerance=between, **options) == {"--full-range-weights": 2}
    assert advice(DENSE, tolerance=between, full_range_weights=True, **options) == {}
    assert advice(DENSE, tolerance=0.9 * full, **options) == {}
