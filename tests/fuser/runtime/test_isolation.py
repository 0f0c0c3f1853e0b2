"""A crash or an endless run inside onnxruntime is an error, and signals are heard during one."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pytest

import fuser
from fuser import RunError, files
from fuser.errors import RunTimeout
from fuser.runtime import Runtime
from fuser.runtime.process import Worker
from tests.support import normal, parse

HALVING = parse(
    """(float[8] x, float[8] eps) => (float[8] y) { a = Abs(x)  y = Loop("", yes, a) <
    body = b (int64 i, bool c, float[8] v) => (bool go, float[8] w) {
        w = Mul(v, half)  d = Sub(w, eps)  m = ReduceMax<keepdims=0>(d)  go = Greater(m, zero) } > }""",
    yes=True,
    half=0.5,
    zero=0.0,
)
ENDING, ENDLESS = ({"x": normal(8), "eps": np.full(8, eps, np.float32)} for eps in (0.1, -1))


def test_an_endless_run_times_out_and_other_sessions_go_on():
    first, second = (Runtime(threads=1).load(files.load(HALVING)) for _ in range(2))
    with pytest.raises(RunTimeout):
        first.run(ENDLESS, seconds=0.2)
    assert (second.run(ENDING)["y"] <= 0.1).all()


def test_a_crash_is_a_run_error():
    session = Runtime(threads=1).load(files.load(HALVING))
    threading.Timer(0.2, Worker.current()._process.send_signal, [signal.SIGSEGV]).start()
    with pytest.raises(RunError, match=r"crashed \(segmentation fault"):
        session.run(ENDLESS)


def test_other_noise_is_tried_where_a_loop_never_ends(monkeypatch):
    monkeypatch.setattr("fuser.samples.source._LOOP_SECONDS", 0.3)
    assert fuser.optimize(HALVING, tune=False).report.verification.verified


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_leaves_nothing(number, tmp_path):
    model = onnx.ModelProto.FromString(HALVING.SerializeToString())
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(99, 99), "ballast"))
    onnx.save(model, tmp_path / "in.onnx")
    np.savez(tmp_path / "s.npz", **ENDLESS)
    (scratch := tmp_path / "scratch").mkdir()
    program = "import fuser.limits, fuser.cli; fuser.limits.IN_MEMORY_BYTES = 0; fuser.cli.main()"
    child = subprocess.Popen(
        [sys.executable, "-c", program, "optimize", "in.onnx", "out.onnx", "--samples", "s.npz"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while child.poll() is None and not list(scratch.glob("*/*.onnx")):
        time.sleep(0.001)
    child.send_signal(number)
    assert child.wait(20) == 128 + number
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in.onnx", "s.npz", "scratch"]


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_decides(given, seen, tmp_path):
    """A stub takes onnxruntime's place, so nothing can be sent."""
    onnx.save(HALVING, tmp_path / "in.onnx")
    stub = "import os\nopen('seen', 'w').write(os.environ['ORT_DISABLE_TELEMETRY'])\nos._exit(0)"
    (tmp_path / "onnxruntime.py").write_text(stub)
    environment = {name: each for name, each in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= {"ORT_DISABLE_TELEMETRY": given} if given else {}
    subprocess.run([sys.executable, "-m", "fuser", "profile", "in.onnx"], cwd=tmp_path, env=environment)
    assert (tmp_path / "seen").read_text() == seen
