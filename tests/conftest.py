import os
import signal
import sys
from typing import NamedTuple

import pytest

from fuser.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Runs `fuser` with some arguments, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fuser", *map(os.fspath, arguments)])
        handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        with pytest.raises(SystemExit) as stop:
            main()
        for each in handlers.items():
            signal.signal(*each)
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
