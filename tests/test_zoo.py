"""The trained models through the whole pipeline, untuned."""

import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

import onnx

import fuser
from fuser.files import load
from fuser.targets import TARGETS
from fuser.testing import assert_operators, assert_same_answers
from models.zoo import ZOO
from tests.support import session

pytestmark = pytest.mark.zoo

GONE = {
    "ocr4-det": ["BatchNormalization", "Div"],
    "ocr4-rec": ["BatchNormalization"],
    "ocr-cls": ["BatchNormalization", "Div"],
    "pplcnet": ["BatchNormalization"],
    "mtcnn-pnet": ["PRelu"],
}


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", ZOO)
def test_verified_and_still_dynamic(name, target):
    original = ZOO[name].path()
    result = fuser.optimize(original, target=target, tune=False, strict=True)
    assert result.report.verification.verified and not result.report.left_out
    before, after = fuser.inspect(original), fuser.inspect(result.model)
    assert (after.inputs, after.outputs, after.metadata) == (before.inputs, before.outputs, before.metadata)
    assert_operators(result.model, absent=["Constant", *GONE.get(name, [])])
    assert_same_answers(original, result.model, samples=ZOO[name].feeds(1) + ZOO[name].feeds(1, 1, scale=0.6))


@pytest.mark.parametrize("name", ZOO)
def test_cuda_has_a_kernel_for_all_that_is_written(name):
    def unsupported(model):
        return {node.op_type for node in fuser.walk(load(model).graph) if not TARGETS["cuda"].runs(node)}

    original, options = ZOO[name].path(), {"samples": ZOO[name].feeds(1, scale=0.3), "tolerance": 1}
    for precision in ("fp32", "fp16", "bf16"):
        result = fuser.optimize(original, target="cuda", precision=precision, tune=False, **options)
        assert result.report.verification.verified
        assert unsupported(result.model) <= unsupported(original)


@pytest.mark.parametrize(("precision", "agreement"), [("fp16", 0.995), ("int8", 0.99)])
@pytest.mark.parametrize("name", ["ocr-cls", "mtcnn-onet", "ocr6-rec", "minilm"])
def test_low_precision_agrees_on_other_samples(name, precision, agreement):
    model = ZOO[name]
    result = fuser.optimize(model.path(), precision=precision, samples=model.feeds(32), tune=False)
    assert result.report.after.bytes < 0.7 * result.report.before.bytes
    sessions, feeds = (session(onnx.load(model.path())), session(result.model, True)), model.feeds(64, seed=1)
    assert model.agreement(*([each.run(None, fed) for fed in feeds] for each in sessions)) >= agreement
