"""ONNX's own operator tests give the same answers after the default pipeline, with no verification."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.backend.test.case.node import collect_testcases

import fuser
from fuser.graph.operators import RANDOM
from tests.support import run

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_given(model, feeds):
    return model, feeds


def with_constants(model, feeds, free=1):
    """The model with every tensor input but the first made an initializer."""
    model, feeds = onnx.ModelProto.FromString(model.SerializeToString()), dict(feeds)
    for value in list(model.graph.input)[free:]:
        if value.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
            model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)
    return model, feeds


def all_constant(model, feeds):
    return with_constants(model, feeds, free=0)


def to_feed(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def assert_close(got, want):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair)
    elif isinstance(want, np.ndarray) and want.dtype.kind == "f":
        tolerance = 4e-3 if want.dtype == np.float16 else 1e-5
        largest = np.abs(want[np.isfinite(want)]).max(initial=0).item()
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("form", [as_given, with_constants, all_constant])
def test_operator_cases_keep_their_answers(cases, form):
    ort.set_default_logger_severity(4)
    faults, counts = {}, Counter()
    for case in cases:
        feeds = {
            v.name: to_feed(d) for v, d in zip(case.model.graph.input, case.data_sets[0][0], strict=True)
        }
        try:
            model, feeds = form(case.model, feeds)
            wanted = run(model, feeds)
        except Exception:  # not every case is one that onnxruntime can run
            continue
        counts["run"] += 1
        try:
            result = fuser.optimize(model, verify=False, tune=False).model
            if any(node.op_type in RANDOM for node in model.graph.node):
                assert any(node.op_type in RANDOM for node in result.graph.node)
                continue
            counts["changed"] += len(result.graph.node) != len(model.graph.node)
            onnx.checker.check_model(result)
            assert_close(run(result, feeds), wanted)
        except Exception as error:
            faults[case.name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    assert counts["run"] > 1000
    assert counts["changed"] > 100
