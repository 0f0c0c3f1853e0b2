from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from fuser import clone, limits
from fuser.files import digest_of, for_runtime, load, reusing_weights
from fuser.runtime import Runtime
from tests.support import normal, parse

W, V, X = normal(64, 64), normal(64, 64, seed=1), normal(1, 64)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    return load(parse("(float[1, 64] x) => (float[1, 64] y) { a = MatMul(x, w) y = MatMul(a, v) }", w=W, v=V))


def scaled(model, factor):
    copy = clone(model)
    copy.graph.initializers["v"].const_value = ir.tensor(V * factor)
    return copy


def test_each_model_runs_with_its_own_weights_while_others_come_and_go(model):
    with reusing_weights():
        sessions = {factor: Runtime().load(scaled(model, factor), optimized=False) for factor in range(6)}
        for factor, session in sessions.items():
            np.testing.assert_allclose(session.run({"x": X})["y"], X @ W @ V * factor, rtol=1e-3, atol=1e-2)


def test_shared_weights_are_written_once_and_stale_ones_go(model):
    with reusing_weights():
        for factor in range(6):
            with for_runtime(scaled(model, factor), ()) as path:
                names = {each.name for each in Path(path).parent.iterdir()}
        assert names == {"model.onnx", "0", "4", "5", "6"}
    assert not Path(path).parent.exists()


def test_a_digest_tells_weights_apart(model):
    assert digest_of(scaled(model, 1)) == digest_of(scaled(model, 1)) != digest_of(scaled(model, 2))
