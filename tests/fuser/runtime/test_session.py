import ml_dtypes
import numpy as np
import pytest

from fuser import RunError, files, limits
from fuser.runtime import Runtime
from tests.support import normal, parse


@pytest.mark.parametrize(
    ("name", "code", "dtype"),
    [
        ("bfloat16", 16, ml_dtypes.bfloat16),
        ("float8e4m3fn", 17, ml_dtypes.float8_e4m3fn),
        ("int4", 22, ml_dtypes.int4),
    ],
)
def test_types_that_numpy_lacks(name, code, dtype):
    model = parse(
        f"({name}[3] x) => ({name}[3] y) {{ f = Cast<to=1>(x)  n = Neg(f)  y = Cast<to={code}>(n) }}", 21
    )
    y = Runtime().load(files.load(model), optimized=False).run({"x": np.array([1, -2, 3]).astype(dtype)})["y"]
    assert (y.dtype, y.astype(int).tolist()) == (dtype, [-1, 2, -3])


@pytest.mark.parametrize("form", ["graph", "files"])
def test_inner_tensors_are_exposed_without_changing_the_model(form, monkeypatch):
    w = normal(64, 64)
    proto = parse("(float[1, 64] x) => (float[1, 64] y) { t = MatMul(x, w)  y = Relu(t) }", w=w)
    model = files.load(proto)
    if form == "files":
        monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    found = Runtime().load(model, expose=["t"]).run({"x": np.eye(1, 64, dtype=np.float32)})
    np.testing.assert_array_equal(found["t"], w[:1])
    assert len(model.graph.outputs) == 1


def test_failures_are_run_errors_and_print_nothing(capfd):
    with pytest.raises(RunError, match="Unheard"):
        Runtime().load(files.load(parse("(float[1] x) => (float[1] y) { y = com.microsoft.Unheard(x) }")))
    assert capfd.readouterr() == ("", "")
