"""What is said about the CUDA and OpenVINO targets, on machines with and without them."""

import json

import numpy as np
import pytest

import fuser
from fuser import files
from fuser.runtime import Runtime
from fuser.runtime.accelerators import CUDA, OPENVINO, provider_options, why_missing
from fuser.targets import TARGETS
from models.samples import SAMPLES
from tests.support import normal, op_counts, parse, run

PROVIDERS = {"cuda": CUDA, "openvino": OPENVINO}


def optimized(name, **options):
    return fuser.optimize(SAMPLES[name].build(), samples=SAMPLES[name].feeds(4), **options)


@pytest.fixture
def no_device(monkeypatch):
    monkeypatch.setattr("fuser.runtime.providers.why_missing", lambda _: "there is none")


@pytest.mark.parametrize(("target", "device"), [("cuda", "CUDA"), ("openvino", "OpenVINO")])
def test_a_run_on_the_cpu_is_never_reported_as_the_targets(target, device, no_device):
    report = optimized("transformer", target=target).report
    assert report.verification.verified and report.verification.provider == "CPUExecutionProvider"
    assert report.latency is None and f"not run on {device}" in " ".join(report.notes)
    with pytest.raises(fuser.CheckError, match=f"not run on {device}"):
        optimized("transformer", target=target, strict=True)


def test_operators_without_a_kernel_are_named(no_device):
    model = parse("(float[2, 2] x) => (float y) { p = MatMul(x, w)  y = Det(p) }", w=normal(2, 2))
    assert "1 Det" in " ".join(fuser.optimize(model, target="cuda").report.notes)


def test_a_bf16_model_that_was_written_elsewhere_runs_on_openvino(monkeypatch):
    if reason := why_missing(OPENVINO):
        pytest.skip(reason)
    runtime = Runtime.for_target(TARGETS["openvino"], None)
    monkeypatch.setattr("fuser.runtime.providers.why_missing", lambda _: "there is none")
    result = optimized("mobilefacenet", target="openvino", precision="bf16").model
    (feeds,) = SAMPLES["mobilefacenet"].feeds(1, seed=1)
    (want,), (got,) = (
        run(SAMPLES["mobilefacenet"].build(), feeds),
        runtime.load(files.load(result)).run(feeds).values(),
    )
    assert (want * got).sum() / np.linalg.norm(want) / np.linalg.norm(got) > 0.99


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("name", ["mobilefacenet", "pplcnet", "transformer"])
@pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu), "openvino"])
def test_on_the_real_provider(target, name, precision):
    if reason := why_missing(PROVIDERS[target]):
        pytest.skip(reason)
    report = optimized(name, target=target, precision=precision, strict=True).report
    assert report.verification.provider == PROVIDERS[target] and report.latency
    assert precision == "fp32" or report.passes["float-to-half"].rewrites


def test_functions_that_onnxruntime_spells_out_are_no_fallback(no_device):
    model = parse("(float[2] x) => (float[2] y) { y = Mish(x) }", 18)
    assert "lacks kernels" not in " ".join(fuser.optimize(model, target="cuda").report.notes)


def test_tf32_is_off_only_while_answers_are_compared():
    assert [provider_options(CUDA, 1, timed) for timed in (False, True)] == [{"use_tf32": "0"}, {}]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_openvinos_own_plugin_keeps_the_fp32_layers(precision, no_device, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    openvino = pytest.importorskip("openvino")
    model = parse(
        "(float[N, 64] x) => (float[N, 64] y) { a = MatMul(x, exact)  s = Sin(a)  y = MatMul(s, w) }",
        exact=4 * normal(64, 64),
        w=normal(64, 64, seed=1),
    )
    feeds = [{"x": normal(8, 64, seed=seed)} for seed in range(9)]
    result = fuser.optimize(model, target="openvino", precision=precision, samples=feeds[1:], metric="max")
    result.save(tmp_path / "out.onnx")
    config = json.loads(provider_options(OPENVINO, 1, timed=False)["load_config"])["CPU"]
    got = openvino.Core().compile_model(tmp_path / "out.onnx", "CPU", config)(feeds[0])[0]
    (want,) = run(model, feeds[0])
    assert np.abs(got - want).max() <= result.report.verification.tolerance * np.abs(want).max()
    assert (precision == "fp32") != bool(op_counts(result.model)["Cast"])
    assert "INFERENCE_PRECISION_HINT=f32" in " ".join(result.report.notes)
