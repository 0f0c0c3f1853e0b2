"""PyTorch checkpoints as sources of ONNX files. Only a model that isn't cached yet needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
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
        declare_torchvision_operators()
        yield
    except ModuleNotFoundError as error:
        raise FetchError(
            f"exporting {repository.name} needs {error.name}: pip install -e '.[transformers]'"
        ) from error


def declare_torchvision_operators() -> None:
    """Beside torch's CPU build, torchvision's CUDA build lacks two operators that its import refers to."""
    import torch

    if version("torch").endswith("+cpu") and not version("torchvision").endswith("+cpu"):
        for name in ("nms", "qnms"):
            if not hasattr(torch.ops.torchvision, name):
                torch.library.define(
                    f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor"
                )
