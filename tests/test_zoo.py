"""The trained models through the whole pipeline, untuned."""

import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")
pytest.importorskip("tokenizers", reason="needs the zoo extra")

import fuser
from fuser.testing import assert_operators, assert_same_answers
from models.zoo import ZOO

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
