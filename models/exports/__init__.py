"""PyTorch checkpoints as sources of ONNX files. Only a model that isn't cached yet needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from ..feeds import FeedSource
from ..sources import CachedSource, FetchError, FolderFile, HubRepository

EXPORTERS = ("torchscript", "dynamo")


@dataclass(frozen=True, kw_only=True)
class Checkpoint(FeedSource):
    """Its feeds are the examples that the exporter traces."""

    repository: HubRepository
    dynamic_axes: dict[str, dict[int, str]] = field(hash=False)
    transformers_class: str | None = None
    """None for a timm model."""
    output: str = "logits"


@dataclass(frozen=True)
class TorchExport(CachedSource):
    checkpoint: Checkpoint
    exporter: str

    def cache_name(self) -> str:
        return f"{stem(self.checkpoint.repository)}-{self.exporter}.onnx"

    def produce(self, scratch: Path) -> Path:
        exported = scratch / self.cache_name()
        with exporting(self.checkpoint.repository):
            from .with_torch import export

            export(self.checkpoint, exported, dynamo=self.exporter == "dynamo")
        return exported


@dataclass(frozen=True)
class OptimumExport(CachedSource):
    """The folder that optimum writes and its ORTModel classes load. `export / name` is a file in it."""

    repository: HubRepository
    task: str

    def __truediv__(self, file: str) -> FolderFile:
        return FolderFile(self, file)

    def cache_name(self) -> str:
        return f"{stem(self.repository)}-{self.task}"

    def produce(self, scratch: Path) -> Path:
        folder = scratch / self.cache_name()
        with exporting(self.repository):
            from optimum.exporters.onnx import main_export

            main_export(self.repository.name, folder, task=self.task, revision=self.repository.revision)
        return folder


def stem(repository: HubRepository) -> str:
    return f"{repository.revision[:12]}-{PurePosixPath(repository.name).name}"


@contextmanager
def exporting(repository: HubRepository) -> Iterator[None]:
    """Makes the exporters importable, or says what to install."""
    try:
        mend_optimum()
        yield
    except ModuleNotFoundError as error:
        raise FetchError(
            f"exporting {repository.name} needs {error.name}: pip install -e '.[transformers]'"
        ) from error


def mend_optimum() -> None:
    """optimum keeps partial functions as class attributes, which Python 3.14 would bind like methods."""
    from optimum.utils import NormalizedConfig

    def with_args(cls: type, /, allow_new: bool = False, **names: str) -> object:
        return staticmethod(partial(cls, allow_new=allow_new, **names))

    NormalizedConfig.with_args = classmethod(with_args)
