"""PyTorch checkpoints as sources of ONNX files. Only a model that isn't cached yet needs torch."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..feeds import FeedSource
from ..sources import FetchError, HubRepository, Source

EXPORTERS = ("torchscript", "dynamo")


@dataclass(frozen=True, kw_only=True)
class Checkpoint(FeedSource):
    repository: HubRepository
    dynamic_axes: dict[str, dict[int, str]]
    transformers_class: str | None = None
    """None for a timm model."""


@dataclass(frozen=True)
class TorchExport(Source):
    checkpoint: Checkpoint
    exporter: str

    def cache_name(self) -> str:
        repository = self.checkpoint.repository
        return f"{repository.revision[:12]}-{PurePosixPath(repository.name).name}-{self.exporter}.onnx"

    def produce(self, scratch: Path) -> Path:
        exported = scratch / self.cache_name()
        try:
            from .torch_export import export

            export(self.checkpoint, exported, dynamo=self.exporter == "dynamo")
        except ModuleNotFoundError as error:
            raise FetchError(
                f"exporting {self.checkpoint.repository.name} needs {error.name}: "
                "pip install torch==2.13.0 timm transformers onnxscript"
            ) from error
        return exported
