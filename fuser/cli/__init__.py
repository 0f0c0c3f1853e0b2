"""The command line. Heavy imports wait until a command runs, so that `--help` answers at once."""

import sys
from typing import NoReturn

from fuser.errors import CheckError, InputError, RewriteError, RunError
from fuser.text import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main() -> None:
    try:
        from fuser.cli.commands import app

        app(prog_name="fuser")
    except (InputError, OSError) as error:
        _stop(str(error), BAD_INPUT)
    except (CheckError, RewriteError, RunError) as error:
        _stop(str(error), FAILED)
    except MemoryError:
        _stop("out of memory", FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _stop(message: str, code: int) -> NoReturn:
    print(f"fuser: {printable(message)}", file=sys.stderr)
    sys.exit(code)
