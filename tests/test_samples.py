"""The generated models through the whole pipeline: the same answers, and the fusions that they call for."""

import onnx
import pytest

import fuser
from fuser.testing import assert_operators, assert_same_answers
from models.samples import SAMPLES

GONE = {
    "pplcnet": ["BatchNormalization", "Div", "Add", "MatMul", "Shape"],
    "mobilefacenet": ["BatchNormalization", "PRelu"],
    "db-neck": ["BatchNormalization", "HardSigmoid"],
    "transformer": ["Concat"],
    "yolo": ["Gather"],
    "sklearn-pipeline": ["Identity"],
}
# yolo's one Shape gives the batch to the MatMul that `short-softmax` writes.
FEWER = {"transformer": {"Shape": 1}, "kv-decoder": {"Shape": 2}, "yolo": {"Split": 2, "Shape": 1}}
FUSED_FOR_CPU = {
    "pplcnet": ["com.microsoft.FusedConv"],
    "mobilefacenet": ["com.microsoft.FusedConv"],
    "db-neck": ["com.microsoft.FusedConv"],
    "transformer": ["com.microsoft.BiasGelu"],
}


def optimized(name, target):
    """With no safety net, and judged on other inputs than the passes saw."""
    model = SAMPLES[name].build()
    result = fuser.optimize(model, target=target, tune=False, verify=False).model
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert_same_answers(model, result, samples=SAMPLES[name].feeds(2), tolerance=1e-4)
    return model, result


@pytest.mark.parametrize("name", SAMPLES)
def test_the_default_target(name):
    model, result = optimized(name, "onnx")
    assert_operators(result, absent=GONE.get(name, []), at_most=FEWER.get(name))
    assert fuser.inspect(result).opsets == fuser.inspect(model).opsets


@pytest.mark.parametrize("name", FUSED_FOR_CPU)
def test_the_cpu_target(name):
    _, result = optimized(name, "cpu")
    assert_operators(result, present=FUSED_FOR_CPU[name], absent=[*GONE[name], "Erf", "HardSigmoid", "Clip"])
