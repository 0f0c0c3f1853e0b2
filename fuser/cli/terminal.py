"""Printing. Every string passes through here, so a name from a model is never markup or a control code."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fuser.text import printable

_WIDTH_IN_A_PIPE = 10_000  # so that no line is broken
_QUIET_SECONDS, _REPEAT_SECONDS, _TICK_SECONDS = 5.0, 60.0, 1.0


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


def table(
    rows: Iterable[Sequence[str | Text]], headers: Sequence[str] = (), numbers: Sequence[int] = ()
) -> Table:
    """`numbers` are the columns to align right."""
    cells = [[line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    columns = [
        Column(header, justify="right" if index in numbers else "left", overflow="fold")
        for index, header in enumerate(headers or [""] * max(map(len, cells), default=0))
    ]
    built = Table(*columns, box=None, pad_edge=False, show_header=bool(headers))
    for row in cells:
        built.add_row(*row)
    return built


def show(parts: Iterable[RenderableType] | str) -> None:
    """Print a view, or a document such as JSON just as it is."""
    if isinstance(parts, str):
        print(parts, end="", flush=True)
        return
    console = _console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE)
    with console.capture() as captured:
        console.print(*parts, sep="\n")
    text = "\n".join(row.rstrip() for row in captured.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding), flush=True)


def give_up_output(message: str) -> None:
    """Say on stderr that stdout has failed. Flushing it again at exit would change the exit code."""
    with suppress(OSError):
        print(f"fuser: {printable(message)}", file=sys.stderr, flush=True)
    with open(os.devnull, "wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Shows the current step and the time spent: in place on a terminal, and otherwise as a log."""
    if not sys.stderr.isatty():
        log, done = StageLog(time.monotonic), threading.Event()
        (heartbeat := threading.Thread(target=log.write_until, args=[done], daemon=True)).start()
        try:
            yield log.step
        finally:
            done.set()
            heartbeat.join()
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Drawn seldom, since drawing competes with the model being timed.
    with Progress(*columns, console=_console(stderr=True), transient=True, refresh_per_second=3) as display:
        task = display.add_task("loading")
        yield lambda step: display.update(task, description=printable(step))


class StageLog:
    """Prints a line on stderr at each stage of a long run, and nothing in a short one.

    A step's first word names its stage. A stage that lasts, or comes back, gets at most a line a minute.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._start, self._lock = clock, clock(), threading.Lock()
        self._step = "loading"
        self._printed: dict[str, float] = {}

    def step(self, text: str) -> None:
        """Take a line of progress. A pass reports "stage: name", and counts as its stage."""
        stage = text.partition(" ")[0]
        self._step = f"{stage[:-1]} passes" if stage.endswith(":") else text
        self.write()

    def write_until(self, done: threading.Event) -> None:
        """Also write while one step lasts, since a CI service may end a job that has gone silent."""
        while not done.wait(_TICK_SECONDS):
            self.write()

    def write(self) -> None:
        with self._lock, suppress(OSError):  # a closed log is no reason to stop
            step, seconds = self._step, self._clock() - self._start
            stage = step.partition(" ")[0]
            is_due = stage not in self._printed or seconds - self._printed[stage] >= _REPEAT_SECONDS
            if seconds >= _QUIET_SECONDS and is_due:
                self._printed[stage] = seconds
                print(f"[{seconds // 60:.0f}:{seconds % 60 // 1:02.0f}] {printable(step)}", file=sys.stderr)


def _console(**settings: Any) -> Console:
    """Left to itself, rich would keep bold under NO_COLOR."""
    return Console(color_system=None if os.environ.get("NO_COLOR") else "auto", **settings)
