"""The command line. Heavy imports wait until a command runs, so that `--help` answers at once."""

import atexit
import gc
import sys
from typing import NoReturn

from fuser.errors import CheckError, InputError, RewriteError, RunError
from fuser.optimizer.garbage_collection import rare_collections
from fuser.text import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


@rare_collections()
def main() -> None:
    atexit.register(gc.freeze)  # collecting at exit would take a tenth of a small model's run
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
