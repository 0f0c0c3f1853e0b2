"""The command line. Heavy imports wait until a command runs, so that `--help` answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fuser.errors import CheckError, InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def fuser() -> None:
    """Make ONNX models faster on stock onnxruntime, and check that their answers stay the same."""


@app.command()
def optimize(
    source: Annotated[Path, typer.Argument(metavar="IN")],
    destination: Annotated[Path, typer.Argument(metavar="OUT")],
    target: str = "onnx",
    precision: str = "fp32",
    samples: Path | None = None,
    passes: str | None = None,
    skip: str = "",
    tune: bool = True,
    verify: bool = True,
    threads: int | None = None,
) -> None:
    """Write a faster model with the same answers."""
    from fuser import manager

    result = manager.optimize(
        source,
        target=target,
        precision=precision,
        samples=samples,
        passes=passes.split(",") if passes else None,
        skip=skip.split(",") if skip else (),
        tune=tune,
        verify=verify,
        threads=threads,
    )
    result.save(destination)
    print(result.report.verification, result.report.latency)


def main() -> None:
    try:
        app()
    except (InputError, CheckError) as error:
        print(f"fuser: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
