from types import SimpleNamespace

import onnx

from fuser.cli import terminal
from tests.support import parse


def test_the_log_has_a_line_for_each_stage_of_a_long_run(capsys):
    steps = {
        1: "simplify: dead-code",
        6: "fuse: fold-affine",
        7: "fuse: another",
        8: "calibrating on sample 1 of 9",
        20: "calibrating on sample 2 of 9",
        75: "calibrating on sample 8 of 9",
        76: "tuning a: \x1b[2J",
    }
    log = terminal.StageLog(iter([0, *steps]).__next__)
    for step in steps.values():
        log.step(step)
    assert capsys.readouterr().err.splitlines() == [
        "[0:06] fuse passes",
        "[0:08] calibrating on sample 1 of 9",
        "[1:15] calibrating on sample 8 of 9",
        r"[1:16] tuning a: \x1b[2J",
    ]


def test_a_step_that_lasts_is_repeated(capsys):
    log, is_done = terminal.StageLog(iter([0, 1, 6, 30, 66]).__next__), iter([False] * 3 + [True])
    log.step("verifying")
    log.write_until(SimpleNamespace(wait=lambda _: next(is_done)))
    assert capsys.readouterr().err.splitlines() == ["[0:06] verifying", "[1:06] verifying"]


def test_the_log_goes_to_stderr_in_a_pipe(command, monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    onnx.save(parse("(float[4] x) => (float[4] y) { y = Tanh(x) }"), "in.onnx")
    outcome = command("optimize", "in.onnx", "out.onnx", "--no-tune")
    stages = [line.partition("] ")[2] for line in outcome.err.splitlines()]
    assert stages[-2:] == ["verifying", "saving"] and "simplify passes" in stages
    assert "verifying" not in outcome.out
