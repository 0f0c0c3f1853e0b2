import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fuser
from fuser import InputError, files
from fuser.options import parse_options
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.support import parse

MODEL = parse("(float[N, T] x) => (float[N, T] y) { y = Tanh(x) }")
SCRIPT = """
import numpy as np
from neighbour_of_prepare import GAIN

def load(path):
    print("reading", path)
    return {"x": GAIN * np.loadtxt(path)}
"""


@pytest.fixture(autouse=True)
def clips(command):
    onnx.save(MODEL, "model.onnx")
    Path("clips").mkdir()
    for number in range(3):
        Path(f"clips/{number}.dat").write_text(f"{number} 1")
    Path("prepare.py").write_text(SCRIPT)
    Path("neighbour_of_prepare.py").write_text("GAIN = 2")


def samples(preprocess, given="clips", **options):
    settings = parse_options({"samples": given, "preprocess": preprocess, **options})
    return Samples(files.load(MODEL), settings, Runtime(threads=1))


def fed(found):
    return [feeds["x"].tolist() for feeds in found.feeds]


def test_a_function_in_a_file_makes_the_samples_and_strays_are_ignored():
    Path("clips/labels.csv").write_text("a,b")
    search_path, found = list(sys.path), samples("prepare.py:load")
    assert fed(found) == [[[0, 2]], [[2, 2]], [[4, 2]]]
    assert found.describe() == "3 samples from 3 of 4 files"
    assert sys.path == search_path


def test_a_function_gives_any_number_of_samples_for_a_file():
    assert fed(samples(np.loadtxt, "clips/2.dat")) == [[[2, 1]]]
    assert fed(samples(lambda path: np.loadtxt(path) if "1" in path else None)) == [[[1, 1]]]
    assert fed(samples(lambda path: [{"x": [each]} for each in np.loadtxt(path)], "clips/2.dat")) == [
        [[2]],
        [[1]],
    ]


def test_a_function_may_return_another_librarys_tensor():
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return np.array([3.0, 4.0])

    assert fed(samples(lambda _: Tensor(), "clips/0.dat")) == [[[3, 4]]]


def test_a_script_that_changes_the_folder_does_not_move_the_result(command):
    Path("prepare.py").write_text(SCRIPT + "import os; os.chdir('clips')")
    options = ["--samples", "clips", "--preprocess", "prepare.py:load", "--no-tune"]
    result = Path("out.onnx").absolute()
    assert command("optimize", "model.onnx", "out.onnx", *options).code == 0 and result.exists()


def test_an_endless_generator_that_reuses_its_array():
    def windows(_):
        window = np.zeros((1, 1), np.float32)
        while True:
            window += 1
            yield window

    assert fed(samples(windows, max_samples=3)) == [[[1]], [[2]], [[3]]]


@pytest.mark.parametrize("number", range(3))
def test_a_damaged_file_is_named_with_the_line_that_failed(number):
    Path(f"clips/{number}.dat").write_text("noise")
    with pytest.raises(InputError, match=rf"clips/{number}\.dat: .* in line 7 of prepare\.py: ValueError"):
        samples("prepare.py:load")


@pytest.mark.parametrize(
    ("preprocess", "options", "message"),
    [
        ("prepare.py", {}, "a file and a function"),
        ("gone.py:load", {}, "gone.py: no such file"),
        ("prepare.py:lode", {}, "did you mean 'load'"),
        ("model.onnx:load", {}, "model.onnx: it failed"),
        ("prepare.py:load", {"bgr": True}, "--bgr cannot go with --preprocess"),
        ("prepare.py:load", {"given": [{"x": [1]}]}, "needs the path"),
        (lambda _: 1 / 0, {}, r"\.dat: .*ZeroDivisionError"),
        (lambda _: sys.exit(0), {}, r"\.dat: .*SystemExit"),
        (lambda _: None, {}, "made no sample"),
        (lambda _: {"wrong": [1]}, {}, r"\.dat: no array for the input 'x'"),
        (None, {}, "--preprocess reads any other kind"),
    ],
)
def test_bad_input_is_named(preprocess, options, message):
    with pytest.raises(InputError, match=message):
        samples(preprocess, **options)


def test_profile_makes_fewer_samples_than_compare():
    options = {"samples": "clips/0.dat", "preprocess": lambda _: itertools.repeat({"x": [0.5]})}
    assert fuser.compare(MODEL, MODEL, timed=False, **options).inputs.startswith("128 samples")
    assert fuser.profile(MODEL, **options).inputs.startswith("16 samples")


def test_what_the_function_prints_stays_out_of_the_json(command):
    options = ["--samples", "clips", "--preprocess", "prepare.py:load", "--json"]
    for outcome in (
        command("compare", "model.onnx", "model.onnx", "--no-time", *options),
        command("profile", "model.onnx", *options),
    ):
        assert json.loads(outcome.out)["inputs"] == "3 samples from 3 files" and "reading" in outcome.err


@pytest.mark.parametrize("option", [{"preprocess": "prepare.py:load"}, {"custom_ops": ["library.so"]}])
def test_a_plan_cannot_run_code(command, option):
    arguments = ["optimize", "model.onnx", "out.onnx", "--no-tune", "--samples", "clips"]
    assert command(*arguments, "--preprocess", "prepare.py:load", "--report", "plan.json").code == 0
    plan = json.loads(Path("plan.json").read_text())
    plan["options"] |= option
    Path("plan.json").write_text(json.dumps(plan))
    outcome = command(*arguments, "--plan", "plan.json")
    assert outcome.code == 2 and "a plan cannot set" in outcome.err and "reading clips" not in outcome.err
