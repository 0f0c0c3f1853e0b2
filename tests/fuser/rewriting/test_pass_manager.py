import itertools

import onnx
import pytest

import fuser
from fuser import Options, Pass
from fuser.rewriting.pass_manager import installed_passes, select
from tests.support import normal, ops, parse

MODEL = parse(
    "(float[N, 4] x) => (float[N, 4] y) { i = Identity(x) m = MatMul(i, w) y = Mul(m, two) }",
    w=normal(4, 4),
    two=2.0,
)


def crash(model, context):
    raise IndexError("out of range")


def stages(**options):
    return {each.stage for each in select(None, Options(**options))}


def test_a_stage_stands_for_its_passes():
    assert "layout" not in stages(skip=["layout"])
    assert {each.stage for each in select(["fuse"], Options())} == {"fuse"}


def test_skipping_layout_takes_along_what_suits_only_the_cpu_provider():
    whole, plain = ({each.name for each in select(None, Options(skip=skip))} for skip in ((), ("layout",)))
    assert {"winograd", "tiled-attention", "rotate-half"} <= whole - plain
    assert {"conv-hardsigmoid", "tied-weights"} <= plain


def test_the_layout_stage_serves_the_cpu_in_fp32_and_int8():
    assert "layout" in stages() & stages(target="cpu", precision="int8")
    assert "layout" not in stages(target="cuda") | stages(precision="fp16")


def test_an_installed_pass_that_crashes_is_left_out(monkeypatch):
    monkeypatch.setattr(installed_passes()["fold-affine"], "run", crash)
    result = fuser.optimize(MODEL, tune=False)
    assert ops(result.model) == ["MatMul", "Mul"]
    assert result.report.left_out == {"fold-affine": "it failed: IndexError('out of range')"}
    with pytest.raises(fuser.CheckError, match="fold-affine failed"):
        fuser.optimize(MODEL, tune=False, strict=True)


def test_a_pass_that_is_handed_in_shows_its_own_error():
    with pytest.raises(IndexError):
        fuser.optimize(MODEL, passes=[Pass("mine", "fuse", "", crash)], tune=False)


def test_passes_that_never_settle_raise():
    with pytest.raises(fuser.RewriteError, match="restless"):
        fuser.optimize(MODEL, passes=[Pass("restless", "fuse", "", lambda *_: 1)], tune=False)


@pytest.mark.parametrize("order", list(itertools.permutations(["simplify", "fuse", "target"])))
@pytest.mark.parametrize("late", [False, True])
def test_passes_run_in_the_order_given_whatever_their_stages(order, late):
    ran = []

    def noting(stage):
        return Pass(
            f"my-{stage}", stage, "", lambda *_: ran.append(stage) or 0, late=late and stage == "fuse"
        )

    fuser.optimize(MODEL, passes=[noting(stage) for stage in order], tune=False, verify=False)
    assert tuple(ran) == order


@pytest.mark.parametrize("names", [["no-ops", "fold-affine"], ["fold-affine", "no-ops"]])
def test_the_command_runs_passes_in_the_order_given(command, monkeypatch, names):
    ran = []
    for name in names:
        monkeypatch.setattr(installed_passes()[name], "run", lambda *_, name=name: ran.append(name) or 0)
    onnx.save(MODEL, "in.onnx")
    assert command("optimize", "in.onnx", "out.onnx", "--no-tune", "--passes", ",".join(names)).code == 0
    assert ran == names
