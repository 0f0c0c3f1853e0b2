"""A Llama-style decoder of any size, with random weights that go straight to a file."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from .feeds import Array, Feed, save_feeds
from .samples.attention import TransformerBuilder
from .samples.builder import Operand
from .samples.kv_decoder import decoder, past_names

HEAD_WIDTH, LAYERS = 64, 18
SAMPLES, PROMPT_EVERY, LENGTH = 8, 4, 48


def stored_in(file: BinaryIO, name: str, matrix: Array) -> onnx.TensorProto:
    """Appends float32 weights to a file beside the model, and returns the tensor that refers to them."""
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, content in (
        ("location", Path(file.name).name),
        ("offset", file.tell()),
        ("length", matrix.nbytes),
    ):
        tensor.external_data.add(key=key, value=str(content))
    file.write(matrix.data)
    return tensor


class _ExternalBuilder(TransformerBuilder):
    def __init__(self, width: int, weights: BinaryIO) -> None:
        super().__init__("llama", opset=17)
        self.width, self.head_width, self._weights = width, HEAD_WIDTH, weights

    def constant(self, value: Operand) -> str:
        if not isinstance(value, np.ndarray) or value.ndim < 2:
            return super().constant(value)
        name = f"const_{len(self.graph.initializer)}"
        self.graph.initializer.append(stored_in(self._weights, name, value))
        return name


def write_llama(folder: Path, width: int) -> Path:
    """With a folder of `samples` beside it. A width of 2048 gives 1.06 billion parameters, and 768 0.15."""
    hidden, vocabulary = width * 11 // 4, width * 125 // 8
    with (folder / "weights.bin").open("wb") as weights:
        net = _ExternalBuilder(width, weights)
        onnx.save(decoder(net, LAYERS, hidden, vocabulary), folder / "model.onnx")

    def feed(new: int, cached: int) -> Feed:
        shape = (1, net.heads, cached, HEAD_WIDTH)
        cache = {name: net.normal(*shape) for name in past_names(LAYERS)}
        return {"input_ids": net.rng.integers(vocabulary, size=(1, new)), **cache}

    calls = (feed(1, LENGTH) if index % PROMPT_EVERY else feed(LENGTH, 0) for index in range(SAMPLES))
    save_feeds(list(calls), folder / "samples")
    return folder / "model.onnx"
