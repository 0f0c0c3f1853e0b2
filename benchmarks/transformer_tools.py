"""onnxruntime's transformer optimizer and onnxruntime-genai's model builder. Both need torch."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from models.common import SMOLLM2
from models.sources import HubRepository

from .converters import run_dynamic_quantizer


class Architecture(NamedTuple):
    """What these tools must be told about a model."""

    model_type: str
    """The transformer optimizer's name for it."""
    heads: int
    width: int
    checkpoint: HubRepository | None = None
    """Where the builder knows the architecture, and gives it the inputs of optimum's export."""


_ARCHITECTURES = {
    "bert": Architecture("bert", 12, 768),
    "dinov2": Architecture("vit", 6, 384),
    "distilbert": Architecture("bert", 12, 768),
    "gpt2": Architecture("gpt2", 12, 768),
    "smollm2": Architecture("gpt2", 9, 576, SMOLLM2.export.repository),
    "t5": Architecture("t5", 8, 512),
    "vit": Architecture("vit", 12, 768),
    "wav2vec2": Architecture("bert", 12, 768),
    "whisper": Architecture("bart", 6, 384),
}


def architecture_of(name: str) -> Architecture | None:
    return _ARCHITECTURES.get(name.partition("-")[0])


def run_transformer_optimizer(source: Path, destination: Path, architecture: Architecture) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimized = optimize_model(str(source), architecture.model_type, architecture.heads, architecture.width)
    optimized.save_model_to_file(str(destination))


def run_optimizer_and_quantizer(source: Path, destination: Path, architecture: Architecture) -> None:
    run_transformer_optimizer(source, destination, architecture)
    run_dynamic_quantizer(destination, destination)


def run_builder(_: Path, destination: Path, checkpoint: HubRepository, precision: str, python: Path) -> None:
    """Starts from the checkpoint. `python` is its own, since optimum needs an older transformers."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.safetensors", "*.txt"]
    source = snapshot_download(checkpoint.name, revision=checkpoint.revision, allow_patterns=files)
    command: list[str | Path] = [python, "-I", "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    command += ["-p", precision, "-i", source, "-o", destination.parent, "-c", destination.with_name("cache")]
    command += ["--extra_options", "hf_token=false", f"filename={destination.name}"]
    subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
