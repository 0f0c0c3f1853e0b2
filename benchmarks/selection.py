"""Which models a benchmark runs on."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from models import catalogue
from models.feeds import Feed, save_feeds
from models.samples import SAMPLES, Sample
from models.trained import ZooModel

SETS: dict[str, Mapping[str, ZooModel | Sample]] = {**catalogue.SETS, "samples": SAMPLES}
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

    def tool_samples(self, count: int) -> list[Feed]:
        """What a tool is given. For a decoder these are prompts and cached steps, as in an application."""
        usage = self.model.usage if isinstance(self.model, ZooModel) else None
        return (usage or self.model).feeds(count, TOOL_SEED)

    def saved_tool_samples(self, count: int, parent: Path) -> Path:
        """A folder of them, which appears whole or not at all, and is reused."""
        folder = parent / f"{count}-samples"
        if not folder.exists():
            save_feeds(self.tool_samples(count), partial := folder.with_suffix(".partial"))
            partial.replace(folder)
        return folder


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="models of any set (default: all of --set)")
    parser.add_argument("--set", choices=SETS, default="zoo")


def selected_subjects(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Subject]:
    models = {**catalogue.MODELS, **SETS[arguments.set]}
    if unknown := [name for name in arguments.names if name not in models]:
        parser.error(f"no model {', '.join(unknown)}; choose from {', '.join(models)}")
    return [Subject(name, models[name]) for name in arguments.names or SETS[arguments.set]]


def by_original(subjects: Sequence[Subject]) -> list[tuple[Subject, list[Subject]]]:
    """Trained models, grouped by file. Each group comes with the first model of the catalogue that has it.

    Tools get that one's samples, so a result does not depend on which of its cases were selected.
    """
    groups: dict[str, list[Subject]] = {}
    for subject in subjects:
        assert isinstance(subject.model, ZooModel)
        source = subject.model.source
        owner = next(name for name, model in catalogue.MODELS.items() if model.source == source)
        groups.setdefault(owner, []).append(subject)
    return [(Subject(owner, catalogue.MODELS[owner]), cases) for owner, cases in groups.items()]
