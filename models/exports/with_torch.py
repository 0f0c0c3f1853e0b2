"""Exports a checkpoint with one of torch's two exporters."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

from . import Checkpoint

TORCHSCRIPT_OPSET = 17


class OneOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives a transformers model the positional tensors in, and one tensor out, that both exporters take."""

    def __init__(self, model: Any, input_names: list[str], output: str) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names
        self.output = output

    def forward(self, first: Any, second: Any = None, third: Any = None) -> Any:
        return self.model(**dict(zip(self.input_names, (first, second, third), strict=False)))[self.output]


def load(checkpoint: Checkpoint) -> Any:
    name, revision = checkpoint.repository.name, checkpoint.repository.revision
    if checkpoint.transformers_class is None:
        return timm.create_model(f"hf-hub:{name}@{revision}", pretrained=True)
    model = getattr(transformers, checkpoint.transformers_class).from_pretrained(name, revision=revision)
    model.config.use_cache = False
    return OneOutput(model, list(checkpoint.dynamic_axes), checkpoint.output)


@contextmanager
def traceable_masks() -> Iterator[None]:
    """Borrows optimum's causal mask: transformers builds its own with vmap, which TorchScript can't trace."""
    from optimum.exporters.onnx.model_patcher import sdpa_mask_without_vmap

    masks = transformers.masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    masks["sdpa"] = sdpa_mask_without_vmap
    try:
        yield
    finally:
        del masks["sdpa"]


def export(checkpoint: Checkpoint, path: Path, *, dynamo: bool) -> None:
    axes = checkpoint.dynamic_axes
    # Twice the batch, because the exporters take a dimension of one for a constant.
    (feed,) = checkpoint.feeds(1)
    example = tuple(torch.cat([torch.from_numpy(feed[name])] * 2) for name in axes)
    options: dict[str, Any] = (
        {"dynamic_shapes": tuple(axes.values()), "external_data": False, "verbose": False}
        if dynamo
        else {"dynamic_axes": axes, "opset_version": TORCHSCRIPT_OPSET}
    )
    model = load(checkpoint).eval()
    with nullcontext() if dynamo else traceable_masks():
        torch.onnx.export(
            model,
            example,
            path,
            input_names=list(axes),
            output_names=[checkpoint.output],
            dynamo=dynamo,
            **options,
        )
