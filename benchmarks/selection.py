"""Which models a benchmark runs on."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from models.breadth import BREADTH
from models.samples import SAMPLES, Sample
from models.zoo import ZOO, ZooModel

SETS: dict[str, Mapping[str, ZooModel | Sample]] = {"zoo": ZOO, "breadth": BREADTH, "samples": SAMPLES}
# What a tool is given, and what it is judged on.
TOOL_SEED, HELD_OUT_SEED = 0, 1


@dataclass(frozen=True)
class Subject:
    name: str
    model: ZooModel | Sample

    def original(self, scratch: Path) -> Path:
        """The model's file; a generated one is written into `scratch`."""
        if isinstance(self.model, ZooModel):
            return self.model.path()
        path = scratch / "original.onnx"
        path.write_bytes(self.model.build().SerializeToString())
        return path


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="models of the set (default: all)")
    parser.add_argument("--set", choices=SETS, default="zoo")


def selected_subjects(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Subject]:
    models = SETS[arguments.set]
    if unknown := [name for name in arguments.names if name not in models]:
        parser.error(f"no {', '.join(unknown)} in --set {arguments.set}; choose from {', '.join(models)}")
    return [Subject(name, models[name]) for name in arguments.names or models]
