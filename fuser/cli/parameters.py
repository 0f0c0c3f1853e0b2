"""The options of the commands, with their help."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fuser.options import METRICS, PRECISIONS, RESIZES


def _either(names: tuple[str, ...]) -> str:
    """The first is the default."""
    default, *others, last = names
    return f"{', '.join([f'{default} (default)', *others])} or {last}"


def _names(help: str) -> Any:
    return Option(metavar="A,B", help=help)


def _flag(name: str, help: str) -> Any:
    return Option(name, help=help)


Target = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="onnx (default): standard operators only. cpu, cuda, openvino: also that provider's own. "
        "web: for browsers.",
    ),
]
Precision = Annotated[
    str | None, Option(metavar="TYPE", help=f"{_either(PRECISIONS)}. The default keeps every type.")
]
Samples = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="Real inputs: a folder of pictures, a .txt file with a text on each line, or arrays (.npz, "
        ".npy, test_data_set_N). Default: seeded random inputs.",
    ),
]
MaxSamples = Annotated[
    int | None, Option(metavar="N", help="Use at most this many of the files or lines, picked at random.")
]
Mean = Annotated[
    str | None, Option(metavar="A,B,C", help="Subtract this from the channels, which run from 0 to 1.")
]
Std = Annotated[str | None, Option(metavar="A,B,C", help="Then divide them by this.")]
Bgr = Annotated[bool, _flag("--bgr", "Feed pictures with blue first.")]
Resize = Annotated[
    str | None, Option(metavar="HOW", help=f"How a picture gets the input's size: {_either(RESIZES)}.")
]
Tokenizer = Annotated[
    Path | None, Option(metavar="FILE", help="For text. Default: the tokenizer.json beside the model.")
]
Preprocess = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Turns the path of each sample file into inputs.")
]
CustomOps = Annotated[
    list[Path] | None, Option(metavar="LIBRARY", help="A library of custom operators. May be repeated.")
]
Shape = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=1x3x640x640",
        help="The size of a random input, of pictures or of a batch of text. May be repeated.",
    ),
]
FixShape = Annotated[bool, _flag("--fix-shape", "Write the samples' sizes into the model.")]
FreezeWeights = Annotated[
    bool, _flag("--freeze-weights", "Treat initializers that are also inputs as constants.")
]
KeepWeightInputs = Annotated[
    bool, _flag("--keep-weight-inputs", "Keep them inputs, even if the exporter has listed every weight.")
]
LastToken = Annotated[
    bool, _flag("--last-token", "Give a language model's logits for the last position only.")
]
Passes = Annotated[list[str] | None, _names("Only these passes or stages, in this order.")]
Skip = Annotated[list[str] | None, _names("Leave out these passes or stages.")]
BlockOps = Annotated[list[str] | None, _names("Keep these operator types in fp32.")]
BlockNodes = Annotated[list[str] | None, _names("Keep these nodes (names or globs) in fp32.")]
AllowOps = Annotated[list[str] | None, _names("Take these operator types off the default blocklist.")]
ConvertIo = Annotated[bool, _flag("--convert-io", "Give the inputs and outputs the half type too.")]
FullRangeWeights = Annotated[
    bool, _flag("--full-range-weights", "Use all 8 bits for int8 weights. Wrong on x86 CPUs without VNNI.")
]
Metric = Annotated[
    str | None,
    Option(metavar="NAME", help=f"How error is measured: {_either(METRICS)}."),
]
Tolerance = Annotated[float | None, Option(metavar="ERROR", help="The largest error to accept.")]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="For the search of a lower precision. Default: 180.")
]
Opset = Annotated[int | None, Option(metavar="N", help="Convert to this opset first.")]
NoTune = Annotated[bool, _flag("--no-tune", "Time nothing, so that every run writes the same bytes.")]
Plan = Annotated[Path | None, Option(metavar="FILE", help="Replay the options and choices in a JSON report.")]
NoVerify = Annotated[bool, _flag("--no-verify", "Skip the final check of the answers.")]
Strict = Annotated[
    bool,
    _flag("--strict", "Exit with 1 and write nothing if the result is not verified or a pass was wrong."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Threads for timing. Default: onnxruntime's own.")]
Trace = Annotated[list[str] | None, Option(metavar="PASS", help="Print each attempt of this pass's rules.")]
Report = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Write a .json or .html report. May be repeated.")
]
Json = Annotated[bool, _flag("--json", "Print JSON.")]
MinSpeedup = Annotated[
    float | None, Option(metavar="RATIO", help="Fail unless B is this many times as fast.")
]
NoTime = Annotated[bool, _flag("--no-time", "Compare the answers only.")]
Top = Annotated[int, Option(metavar="N", min=0, help="How many operators and nodes to list.")]
