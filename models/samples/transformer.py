"""A transformer encoder: masked attention, a GeGLU feed-forward, and LayerNorm and Gelu spelled out."""

import numpy as np
import onnx
from onnx import TensorProto

from ..feeds import Feed, Rng, scaled
from .attention import HIDDEN, VOCABULARY, WIDTH, TransformerBuilder
from .sample import Sample

LAYERS = 2
MAX_POSITIONS = 512


def layer_norm(net: TransformerBuilder, x: str) -> str:
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    normalized = net.op("Div", centred, net.root_mean_square(centred))
    stretched = net.op("Mul", normalized, net.uniform(WIDTH, low=0.7, high=1.3))
    return net.op("Add", stretched, net.normal(WIDTH, std=0.1))


def gelu(net: TransformerBuilder, x: str) -> str:
    gate = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)
    return net.op("Mul", net.op("Mul", x, gate), 0.5)


def block(net: TransformerBuilder, x: str, additive_mask: str) -> str:
    normalized = layer_norm(net, x)
    query, key, value = (net.split_heads(net.linear(normalized)) for _ in range(3))
    x = net.op("Add", x, net.linear(net.attend(query, key, value, additive_mask)))
    normalized = layer_norm(net, x)
    gate, up = (net.linear(normalized, WIDTH, HIDDEN) for _ in range(2))
    return net.op("Add", x, net.linear(net.op("Mul", gelu(net, gate), up), HIDDEN, WIDTH))


def build() -> onnx.ModelProto:
    net = TransformerBuilder("transformer", opset=14)
    ids = net.input("input_ids", ["batch", "sequence"], TensorProto.INT64)
    mask = net.input("attention_mask", ["batch", "sequence"], TensorProto.INT64)
    kept = net.op("Cast", net.op("Unsqueeze", net.op("Unsqueeze", mask, [1]), [2]), to=TensorProto.FLOAT)
    additive_mask = net.op("Mul", net.op("Sub", 1.0, kept), float(np.finfo(np.float32).min))
    positions = net.op("Slice", np.arange(MAX_POSITIONS)[None], [0], net.dimension(ids, 1), [1])
    x = net.op("Add", net.embed(ids, VOCABULARY), net.embed(positions, MAX_POSITIONS))
    for _ in range(LAYERS):
        x = block(net, x, additive_mask)
    net.output(layer_norm(net, x), "hidden_states", ["batch", "sequence", WIDTH])
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    length = min(scaled(96, scale), MAX_POSITIONS)
    mask = (np.arange(length)[None] <= rng.integers(length // 2, length)).astype(np.int64)
    return {"input_ids": rng.integers(1, VOCABULARY, (1, length)) * mask, "attention_mask": mask}


SAMPLE = Sample(build=build, make_feed=make_feed)
