"""What is said about the CUDA and OpenVINO targets, on machines with and without them."""

import numpy as np
import pytest

import fuser
from fuser.runtime import Runtime
from fuser.runtime.accelerators import CUDA, OPENVINO, why_missing
from fuser.targets import TARGETS
from models.samples import SAMPLES
from tests.support import normal, parse, run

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
    (want,), (got,) = run(SAMPLES["mobilefacenet"].build(), feeds), runtime.load(result).run(feeds).values()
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
