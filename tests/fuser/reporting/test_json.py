import json
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import onnx
import pytest

import fuser
from fuser.reporting.report import FORMAT_VERSION
from fuser.text import to_json
from models.samples import SAMPLES
from tests.support import ops, parse

SCHEMA = json.loads((files("fuser.reporting") / "report.schema.json").read_text())
VERSION_1 = Path(__file__).with_name("report_version_1.json")
"""Written by version 0.1.0. Never regenerate it: users keep such files as plans."""


@fuser.rule(fuser.Op("Mul", "x", 2.0))
def double(patch, x):
    return patch.op(patch.choose("Add", "Sum"), x, x)


@fuser.rule(fuser.Op("Tanh", "x"))
def wrong(patch, x):
    return patch.op("Sigmoid", x)


PASSES = [fuser.rule_pass(each.name, "fuse", "", [each]) for each in (double, wrong)]


def doublings():
    text = "(float[N] x) => (float[N] y) { a = Mul(x, two)  b = Mul(a, two)  c = Mul(b, two)  y = Tanh(c) }"
    return parse(text, two=2.0)


def closed(schema):
    """The schema with no room for keys that it does not describe."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if schema.get("required") else {}
    return {key: closed(each) for key, each in schema.items()} | extra


def test_a_report_holds_what_the_schema_says(tmp_path):
    reports = [tmp_path / "r.json", tmp_path / "r.html"]
    fuser.optimize(SAMPLES["pplcnet"].build(), tune=False, shape="image=1x3x32x32", report=reports)
    jsonschema.validate(json.loads(reports[0].read_text()), closed(SCHEMA))
    timed = fuser.optimize(doublings(), passes=PASSES[:1]).report
    assert timed.latency
    jsonschema.validate(json.loads(timed.to_json()), closed(SCHEMA))
    assert SCHEMA["properties"]["format_version"]["const"] == FORMAT_VERSION


def test_a_version_1_report_is_still_a_plan():
    result = fuser.optimize(doublings(), passes=PASSES, plan=VERSION_1, tune=False, verify=False)
    assert ops(result.model) == ["Sum", "Mul", "Add", "Tanh"]
    assert result.report.options["target"] == "cpu" and list(result.report.left_out) == ["wrong"]


def test_a_plan_alone_replays_the_same_bytes(command):
    onnx.save(SAMPLES["mobilefacenet"].build(), "in.onnx")
    quick = "--no-tune", "--no-verify"
    options = "--target", "cpu", "--passes", "fuse,target", "--skip", "activations"
    assert command("optimize", "in.onnx", "a.onnx", *quick, *options, "--report", "r.json").code == 0
    assert command("optimize", "in.onnx", "b.onnx", *quick, "--plan", "r.json").code == 0
    assert (
        command("optimize", "in.onnx", "c.onnx", *quick, "--plan", "r.json", "--passes", "dead-code").code
        == 0
    )
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes() != Path("c.onnx").read_bytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "written by a newer fuser"),
        ({"decisions": {"double@a": {"picked": "Sum"}}}, "not a JSON report"),
        ({"options": {"fix_shape": True}}, "give its --shape or --samples again"),
        ({"options": {"samples": "elsewhere"}}, "a plan cannot set samples"),
    ],
)
def test_an_unusable_plan_is_refused(tmp_path, change, cause):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(fuser.InputError, match=f"plan.json: .*{cause}"):
        fuser.optimize(doublings(), plan=plan)


def test_json_is_strict():
    written = to_json([float("inf"), float("nan")])
    assert json.loads(written, parse_constant=pytest.fail) == [sys.float_info.max, None]
