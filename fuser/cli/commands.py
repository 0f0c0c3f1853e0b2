"""The commands."""

import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from fuser.cli import FAILED, handle_signals, parameters as option
from fuser.text import to_json

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model to read.")]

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
    target: option.Target = None,
    precision: option.Precision = None,
    samples: option.Samples = None,
    max_samples: option.MaxSamples = None,
    mean: option.Mean = None,
    std: option.Std = None,
    bgr: option.Bgr = False,
    resize: option.Resize = None,
    tokenizer: option.Tokenizer = None,
    preprocess: option.Preprocess = None,
    custom_ops: option.CustomOps = None,
    shape: option.Shape = None,
    fix_shape: option.FixShape = False,
    freeze_weights: option.FreezeWeights = False,
    keep_weight_inputs: option.KeepWeightInputs = False,
    last_token: option.LastToken = False,
    passes: option.Passes = None,
    skip: option.Skip = None,
    block_ops: option.BlockOps = None,
    block_nodes: option.BlockNodes = None,
    allow_ops: option.AllowOps = None,
    convert_io: option.ConvertIo = False,
    full_range_weights: option.FullRangeWeights = False,
    metric: option.Metric = None,
    tolerance: option.Tolerance = None,
    time_limit: option.TimeLimit = None,
    opset: option.Opset = None,
    no_tune: option.NoTune = False,
    plan: option.Plan = None,
    no_verify: option.NoVerify = False,
    strict: option.Strict = False,
    threads: option.Threads = None,
    report: option.Report = None,
    trace: option.Trace = None,
) -> None:
    """Write a faster model with the same answers."""
    from fuser.api import PassManager
    from fuser.cli import terminal, views
    from fuser.files import Transaction
    from fuser.reporting.output import report_paths

    reports = report_paths(report)
    keywords = _keywords(context, without=("source", "destination", "no_tune", "no_verify", "report"))
    manager = PassManager(keywords.pop("passes", None))
    with Transaction() as transaction, terminal.progress() as progress:
        result = manager.prepare(
            source,
            destination,
            reports,
            tune=not no_tune,
            verify=not no_verify,
            progress=progress,
            **keywords,
        )
        progress("saving")
        result.write(transaction, destination, reports)
        handle_signals(signal.SIG_IGN)  # the files are about to land, and the exit code must say so
    try:
        terminal.show(views.optimization(result.report, [destination, *reports]))
    except OSError as error:
        terminal.give_up_output(f"wrote {destination}, but could not print the summary: {error.strerror}")


@app.command()
def compare(
    context: typer.Context,
    first: Annotated[Path, typer.Argument(metavar="A", help="The reference.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="A model with the same inputs and outputs.")],
    target: option.Target = None,
    samples: option.Samples = None,
    max_samples: option.MaxSamples = None,
    mean: option.Mean = None,
    std: option.Std = None,
    bgr: option.Bgr = False,
    resize: option.Resize = None,
    tokenizer: option.Tokenizer = None,
    preprocess: option.Preprocess = None,
    custom_ops: option.CustomOps = None,
    shape: option.Shape = None,
    metric: option.Metric = None,
    tolerance: option.Tolerance = None,
    min_speedup: option.MinSpeedup = None,
    no_time: option.NoTime = False,
    threads: option.Threads = None,
    json: option.Json = False,
) -> None:
    """Check that two models give the same answers, and time them."""
    from fuser.cli import terminal, views
    from fuser.verify import comparison

    keywords = _keywords(context, without=("first", "second", "no_time", "json"))
    with terminal.progress() as progress:
        found = comparison.compare(first, second, timed=not no_time, progress=progress, **keywords)
    terminal.show(to_json(found) if json else views.comparison(found))
    raise typer.Exit(0 if found.passed else FAILED)


@app.command()
def profile(
    context: typer.Context,
    model: Model,
    target: option.Target = None,
    samples: option.Samples = None,
    max_samples: option.MaxSamples = None,
    mean: option.Mean = None,
    std: option.Std = None,
    bgr: option.Bgr = False,
    resize: option.Resize = None,
    tokenizer: option.Tokenizer = None,
    preprocess: option.Preprocess = None,
    custom_ops: option.CustomOps = None,
    shape: option.Shape = None,
    threads: option.Threads = None,
    top: option.Top = 10,
    json: option.Json = False,
) -> None:
    """Show where a model spends its time, why, and what would help."""
    from fuser.analysis import profiling
    from fuser.cli import terminal, views

    with terminal.progress() as progress:
        found = profiling.profile(model, progress=progress, **_keywords(context, ("model", "top", "json")))
    terminal.show(to_json(found) if json else views.profile(found, top, target))


@app.command()
def inspect(model: Model, json: option.Json = False) -> None:
    """Show a model's inputs, outputs, operators and weights."""
    from fuser.analysis import inspection
    from fuser.cli import terminal, views

    found = inspection.inspect(model)
    terminal.show(to_json(found) if json else views.inspection(found))


@app.command()
def passes(json: option.Json = False) -> None:
    """List the installed passes, in the order in which they run."""
    from fuser.analysis.catalogue import catalogue
    from fuser.cli import terminal, views

    terminal.show(to_json(catalogue()) if json else views.passes(catalogue()))


def _keywords(context: typer.Context, without: tuple[str, ...]) -> dict[str, Any]:
    """The options that were given, as keywords of the API, where `--skip a --skip b` is `skip="a,b"`."""
    return {
        name: ",".join(value) if isinstance(value, list | tuple) and name != "custom_ops" else value
        for name, value in context.params.items()
        if name not in without and value is not False and value not in (None, (), [])
    }
