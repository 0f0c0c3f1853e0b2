"""The command line. Heavy imports wait until a command runs, so that `--help` answers at once."""

import atexit
import gc
import os
import signal
import sys
from typing import Any, NoReturn

from fuser.errors import CheckError, InputError, RewriteError, RunError
from fuser.optimizer.garbage_collection import rare_collections
from fuser.text import printable

FAILED, BAD_INPUT, _KILLED = 1, 2, 128


@rare_collections()
def main() -> None:
    atexit.register(gc.freeze)  # collecting at exit would take a tenth of a small model's run
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    handle_signals(lambda number, _: sys.exit(_KILLED + number))  # so that temporary files are removed
    try:
        from fuser.cli.commands import app

        app(prog_name="fuser")
    except (InputError, OSError) as error:
        _stop(str(error), BAD_INPUT)
    except (CheckError, RewriteError, RunError) as error:
        _stop(str(error), FAILED)
    except MemoryError:
        _stop("out of memory", FAILED)


def handle_signals(handler: Any) -> None:
    """Set the handler of the signals that ask a program to stop, unless the caller has it ignore them."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), handler)


def _stop(message: str, code: int) -> NoReturn:
    print(f"fuser: {printable(message)}", file=sys.stderr)
    sys.exit(code)
