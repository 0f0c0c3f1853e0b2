"""No built-in pass may crash on a trained model, or be left out as wrong."""

import pytest

pytest.importorskip("skimage", reason="needs the zoo extra")

import fuser
from models.catalogue import MODELS

pytestmark = [pytest.mark.zoo, pytest.mark.slow]


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", MODELS)
def test_no_pass_is_left_out(name, target):
    report = fuser.optimize(
        MODELS[name].path(), target=target, samples=MODELS[name].feeds(1), tune=False
    ).report
    assert not report.left_out
    assert report.verification.verified or "float rounding" in report.verification.reason
