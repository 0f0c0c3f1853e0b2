import json
import os
import pty
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import onnx
import pytest

import fuser
from tests.support import normal, ops, parse

HOSTILE = '\x1b[2J[bold red]x\nAnswers "verified" \\'


def scaled_layer(scale=2.0):
    text = "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, w)  y = Mul(a, s) }"
    return parse(text, w=normal(4, 4), s=scale)


@pytest.fixture(autouse=True)
def model_files(tmp_path):
    onnx.save(scaled_layer(), tmp_path / "in.onnx")
    onnx.save(scaled_layer(3.0), tmp_path / "other.onnx")


def test_optimize_writes_the_model_and_a_summary(command):
    code, out, err = command("optimize", "in.onnx", "out.onnx", "--no-tune")
    assert (code, err) == (0, "") and ops(onnx.load("out.onnx")) == ["MatMul"]
    assert all(part in out for part in ("fold-affine", "2 -> 1", "verified on", "x=", "Wrote    out.onnx"))


def test_out_may_be_in(command):
    assert command("optimize", "in.onnx", "in.onnx", "--no-tune").code == 0
    assert ops(onnx.load("in.onnx")) == ["MatMul"]


@pytest.mark.parametrize(
    "options", [("--skip", "no-ops", "--skip", "fuse,layout"), ("--passes", "simplify, dead-code")]
)
def test_when_nothing_pays_the_model_is_still_written(command, options):
    code, out, _ = command("optimize", "in.onnx", "out.onnx", "--no-tune", *options)
    assert code == 0 and "Nothing paid" in out and ops(onnx.load("out.onnx")) == ["MatMul", "Mul"]


def test_every_keyword_is_an_option(command):
    listed = command("optimize", "--help").out
    for each in fields(fuser.Options):
        assert f"--{'no-' * (each.default is True)}{each.name.replace('_', '-')} " in listed


def test_a_model_that_cannot_run_is_not_verified(command):
    text = "(float[2] x) => (float[2] y) { a = Identity(x)  y = com.microsoft.Unheard(a) }"
    onnx.save(parse(text), "custom.onnx")
    assert command("optimize", "custom.onnx", "out.onnx", "--strict", "--report", "r.json").code == 1
    assert not Path("out.onnx").exists() and not Path("r.json").exists()
    code, out, _ = command("optimize", "custom.onnx", "out.onnx", "--report", "r.html")
    assert code == 0 and "not verified" in out and ops(onnx.load("out.onnx")) == ["Unheard"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("optimize missing.onnx other.onnx", "missing.onnx"),
        ("optimize junk.json other.onnx", "junk.json"),
        ("optimize in.onnx nowhere/out.onnx --report r.json", "folder does not exist"),
        ("optimize in.onnx other.onnx --report nowhere/r.json", "folder does not exist"),
        ("optimize in.onnx other.onnx --report r.txt", ".json or .html"),
        ("optimize in.onnx other.onnx --report in.onnx", "must end in .json"),
        ("optimize in.onnx other.onnx --target gpu", "unknown target 'gpu'"),
        ("optimize in.onnx other.onnx --passes fold-afine", "did you mean 'fold-affine'"),
        ("optimize in.onnx other.onnx --shape 1x4", "as in x=1x3x640x640"),
        ("optimize in.onnx other.onnx --shape x=1x5", "cannot be 1x5"),
        ("optimize in.onnx other.onnx --threads 0", "at least 1"),
        ("optimize in.onnx other.onnx --samples missing", "missing"),
        ("optimize in.onnx other.onnx --plan junk.json", "not a JSON report"),
        ("optimize in.onnx other.onnx --unheard", "--unheard"),
        ("compare in.onnx junk.json", "junk.json"),
        ("compare in.onnx in.onnx --no-time --min-speedup 2", "needs timing"),
        ("profile junk.json", "junk.json"),
        ("inspect .", "folder"),
    ],
)
def test_bad_input_is_named_and_nothing_changes(command, tmp_path, arguments, cause):
    Path("junk.json").write_text("[1, 2]")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = command(*arguments.split())
    assert (code, out) == (2, "") and cause in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_compare_exits_by_its_verdict(command):
    assert command("compare", "in.onnx", "in.onnx", "--no-time").code == 0
    code, out, _ = command("compare", "in.onnx", "other.onnx", "--no-time")
    assert code == 1 and "y: error 0.5" in out and "Diverges at  y, the output of Mul" in out
    code, out, _ = command("compare", "in.onnx", "in.onnx", "--min-speedup", "1000")
    assert code == 1 and "Too slow" in out and "Latency" in out


def test_json_on_request(command):
    def printed(*arguments):
        return json.loads(command(*arguments, "--json").out)

    assert printed("compare", "in.onnx", "other.onnx", "--no-time")["divergence"]["tensor"] == "y"
    assert printed("inspect", "in.onnx")["inputs"] == [{"name": "x", "type": "float", "shape": ["N", 4]}]
    assert printed("profile", "in.onnx")["nodes"][0]["provider"] == "CPUExecutionProvider"
    assert {"name": "dead-code", "stage": "simplify"}.items() <= next(
        each for each in printed("passes") if each["name"] == "dead-code"
    ).items()


@pytest.mark.parametrize(
    "arguments",
    ["inspect a.onnx", "profile a.onnx", "compare a.onnx b.onnx --no-time", "compare a.onnx in.onnx"],
)
def test_names_from_a_model_stay_text(command, arguments):
    for name, scale in (("a.onnx", 2.0), ("b.onnx", 3.0)):
        model = scaled_layer(scale)
        model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = HOSTILE
        onnx.save(model, name)
    _, out, err = command(*arguments.split())
    assert "\x1b" not in out + err
    assert r"\x1b[2J[bold red]x\nAnswers" in out + err or "this onnxruntime cannot profile" in err


@pytest.mark.parametrize(("environment", "styled"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_styles_unless_they_are_turned_off(environment, styled):
    ours, theirs = pty.openpty()
    show = "from fuser.cli.terminal import line, show; show([line('careful', 'bold yellow')])"
    subprocess.run([sys.executable, "-c", show], stdout=theirs, env={"TERM": "xterm", **environment})
    shown = os.read(ours, 1000)
    os.close(ours), os.close(theirs)
    assert b"careful" in shown and (b"\x1b" in shown) == styled


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fuser", "optimize", "--help"],
        capture_output=True,
        text=True,
    )
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "--precision" in done.stdout and "typer" in imported
    assert imported.isdisjoint({"numpy", "onnx", "onnx_ir", "onnxruntime", "jinja2"})
