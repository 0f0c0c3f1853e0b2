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
