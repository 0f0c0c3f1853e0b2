"""The commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fuser.cli import parameters as option

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("fuser", version("onnx-fuser"))
        raise typer.Exit


@app.callback()
def fuser(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Make ONNX models faster on stock onnxruntime, and check that their answers stay the same.

    Exit codes: 0 done, 1 a check failed, 2 bad input or usage.
    """


@app.command()
def optimize(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="IN", help="The model to read.")],
    destination: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write. It may be IN.")],
    target: option.Target = "onnx",
    precision: option.Precision = "fp32",
    samples: option.Samples = None,
    shape: option.Shape = None,
    fix_shape: option.FixShape = False,
    freeze_weights: option.FreezeWeights = False,
    passes: option.Passes = None,
    skip: option.Skip = None,
    block_ops: option.BlockOps = None,
    block_nodes: option.BlockNodes = None,
    allow_ops: option.AllowOps = None,
    convert_io: option.ConvertIo = False,
    full_range_weights: option.FullRangeWeights = False,
    metric: option.Metric = "auto",
    tolerance: option.Tolerance = None,
    opset: option.Opset = None,
    no_tune: option.NoTune = False,
    plan: option.Plan = None,
    no_verify: option.NoVerify = False,
    strict: option.Strict = False,
    threads: option.Threads = None,
    report: option.Report = None,
) -> None:
    """Write a faster model with the same answers."""
    from fuser import manager
    from fuser.cli import terminal, views
    from fuser.reporting.output import report_paths

    reports = report_paths(report or [], models=[source, destination])
    keywords = _keywords(context, without=("source", "destination", "no_tune", "no_verify", "report"))
    with terminal.progress() as progress:
        result = manager.optimize(
            source, tune=not no_tune, verify=not no_verify, report=reports, progress=progress, **keywords
        )
        progress("saving")
        result.save(destination)
    terminal.show(views.optimization(result.report, [destination, *reports]))


def _keywords(context: typer.Context, without: tuple[str, ...]) -> dict[str, Any]:
    """A command's options as keywords of the API, where `--skip a --skip b` is `skip="a,b"`."""
    return {
        name: ",".join(value) if isinstance(value, list | tuple) else value
        for name, value in context.params.items()
        if name not in without and value not in (None, (), [])
    }
