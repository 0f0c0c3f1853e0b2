"""python -m models: write a generated or a trained model to a file, with inputs for it if wanted."""

import argparse
import shutil
from pathlib import Path

from .feeds import FeedSource, save_feeds
from .samples import SAMPLES
from .sources import FetchError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m models")
    commands = parser.add_subparsers(dest="command", required=True)
    build = commands.add_parser("build", help="write a generated sample model")
    build.add_argument("name", choices=SAMPLES)
    build.add_argument("out", type=Path, help="the .onnx file to write")
    fetch = commands.add_parser("fetch", help="download or export a trained model")
    fetch.add_argument("name", help="a trained model, such as resnet50 or ocr4-det")
    fetch.add_argument(
        "out", type=Path, nargs="?", help="the .onnx file to write (default: print the cached one)"
    )
    for command in (build, fetch):
        command.add_argument("--samples", type=Path, metavar="DIR", help="also write .npz inputs here")
        command.add_argument("--count", type=int, default=32, help="how many inputs (default: 32)")
        command.add_argument("--seed", type=int, default=0)
        command.add_argument("--scale", type=float, default=1, help="input size over the usual one")
    return parser.parse_args()


def build(name: str, out: Path) -> FeedSource:
    out.write_bytes(SAMPLES[name].build().SerializeToString())
    return SAMPLES[name]


def fetch(name: str, out: Path | None) -> FeedSource:
    # Imported here so that `build` needs only onnx and numpy.
    from .catalogue import MODELS

    if name not in MODELS:
        raise FetchError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    if out:
        shutil.copyfile(MODELS[name].path(), out)
    else:
        print(MODELS[name].path())
    return MODELS[name]


def main() -> None:
    arguments = parse_arguments()
    write = build if arguments.command == "build" else fetch
    try:
        if arguments.out:
            arguments.out.parent.mkdir(parents=True, exist_ok=True)
        model = write(arguments.name, arguments.out)
        if arguments.samples:
            save_feeds(model.feeds(arguments.count, arguments.seed, arguments.scale), arguments.samples)
    except (FetchError, OSError) as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
