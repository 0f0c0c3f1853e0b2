from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx_ir as ir
import pytest

from fuser import InputError, clone, limits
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
            with for_runtime(scaled(model, factor), (), 0) as path:
                names = {each.name for each in Path(path).parent.iterdir()}
        assert names == {"model.onnx", "0", "4", "5", "6"}
    assert not Path(path).parent.exists()


def test_a_weight_that_found_no_room_is_written_the_next_time(model, monkeypatch):
    with reusing_weights():
        with monkeypatch.context() as full, pytest.raises(InputError, match="TMPDIR"):
            full.setattr(Path, "write_bytes", Mock(side_effect=OSError(28, "No space left on device")))
            Runtime().load(model)
        np.testing.assert_allclose(Runtime().load(model).run({"x": X})["y"], X @ W @ V, atol=1e-3)


def test_settings_that_shape_inference_reads_stay_in_the_model(monkeypatch):
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    parts = ", ".join(f"p{index}" for index in range(1024))
    text = f"(float[1024] x) => (float[1] p7) {{ {parts} = Split(x, sizes) }}"
    split, x = load(parse(text, sizes=np.ones(1024, np.int64))), normal(1024)
    assert Runtime().load(split).run({"x": x})["p7"] == x[7]


def test_a_digest_tells_weights_apart(model):
    assert digest_of(scaled(model, 1)) == digest_of(scaled(model, 1)) != digest_of(scaled(model, 2))
