"""With no budget to hold them back, the lossy passes still give a valid model that is roughly right."""

import numpy as np
import onnx
import pytest
from hypothesis import note

import fuser
from tests.properties.strategies import describe, examples, sketch_of
from tests.support import session

MEAN_ERROR = {"fp16": 0.002, "int8": 0.04}


@pytest.mark.parametrize("kind", ["image", "sequence"])
@pytest.mark.parametrize("precision", MEAN_ERROR)
@examples(40)
def test_the_result_loads_and_is_close(precision, kind, seeds):
    check_lowered(sketch_of(kind, seeds), precision, ["onnx", "cpu"][seeds[-1] % 2])


def check_lowered(sketch, precision, target):
    try:
        session(sketch.model(), optimized=True)
    except Exception:  # onnxruntime's own optimizations break this original
        return
    options = {"precision": precision, "target": target}
    options |= {"samples": sketch.feeds(), "metric": lambda want, got: 0, "verify": False, "tune": False}
    result = fuser.optimize(sketch.model(), **options)
    note(describe(result.model))
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.report.left_out
    # The search backs away from what does not load, as when onnxruntime moves a cubic Resize's channels last.
    assert "cubic" in describe(result.model) or not any("budget" in why for why in kept(result.report))
    for loaded in (session(result.model), session(result.model, optimized=True)):
        for index, feeds in enumerate(sketch.feeds()):
            floats = [each.arrays[index] for each in sketch.tensors if each.dtype.kind == "f"]
            allowed = MEAN_ERROR[precision] * max([1, *(np.abs(array).max(initial=0) for array in floats)])
            for tensor, got in zip(dict.fromkeys(sketch.outputs), loaded.run(None, feeds), strict=True):
                want = tensor.arrays[index]
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                assert want.dtype.kind != "f" or np.abs(got - want).sum() <= allowed * want.size


def kept(report):
    return [
        why for record in report.passes.values() for why in record.details.get("kept_in_fp32", {}).values()
    ]
