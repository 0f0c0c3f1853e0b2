"""A Llama-style decoder step: a key-value cache, rotary positions, a causal mask, RMSNorm and SwiGLU."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from ..feeds import Feed, Rng, scaled
from .attention import HEAD_WIDTH, HIDDEN, VOCABULARY, WIDTH, TransformerBuilder
from .sample import Sample

LAYERS = 3
CACHED = ("key", "value")


class Positions(NamedTuple):
    cos: str
    sin: str
    causal_mask: str


def encode_positions(net: TransformerBuilder, ids: str, past: str) -> Positions:
    past_length = net.op("Gather", net.op("Shape", past), 2)
    total_length = net.op("Add", past_length, net.op("Gather", net.op("Shape", ids), 1))
    new = net.op("Unsqueeze", net.op("Range", past_length, total_length, 1), [1])
    future = net.op("Greater", net.op("Range", 0, total_length, 1), new)
    frequencies = np.tile(10000 ** -np.linspace(0, 1, net.head_width // 2, endpoint=False), 2)
    angles = net.op("Mul", net.op("Cast", new, to=TensorProto.FLOAT), frequencies)
    return Positions(net.op("Cos", angles), net.op("Sin", angles), net.op("Where", future, -np.inf, 0.0))


def rotate(net: TransformerBuilder, x: str, positions: Positions) -> str:
    first = net.op("Slice", x, [0], [net.head_width // 2], [3])
    second = net.op("Slice", x, [net.head_width // 2], [np.iinfo(np.int64).max], [3])
    turned = net.op("Concat", net.op("Neg", second), first, axis=-1)
    return net.op("Add", net.op("Mul", x, positions.cos), net.op("Mul", turned, positions.sin))


def rms_norm(net: TransformerBuilder, x: str) -> str:
    normalized = net.op("Mul", x, net.op("Div", 1.0, net.root_mean_square(x)))
    return net.op("Mul", net.uniform(net.width, low=0.7, high=1.3), normalized)


def feed_forward(net: TransformerBuilder, x: str, hidden: int) -> str:
    gate, up = (net.linear(x, net.width, hidden, bias=False) for _ in range(2))
    activated = net.op("Mul", gate, net.op("Sigmoid", gate))
    return net.linear(net.op("Mul", activated, up), hidden, net.width, bias=False)


def cached_attention(net: TransformerBuilder, x: str, layer: int, positions: Positions) -> str:
    query, key, value = (net.split_heads(net.linear(x, net.width, net.width, bias=False)) for _ in range(3))
    for kind, new in zip(CACHED, (rotate(net, key, positions), value), strict=True):
        present = net.op("Concat", f"past.{layer}.{kind}", new, axis=-2)
        net.output(present, f"present.{layer}.{kind}", ["batch", net.heads, "total", net.head_width])
    query = rotate(net, query, positions)
    attended = net.attend(query, f"present.{layer}.key", f"present.{layer}.value", positions.causal_mask)
    return net.linear(attended, net.width, net.width, bias=False)


def past_names(layers: int) -> list[str]:
    return [f"past.{layer}.{kind}" for layer in range(layers) for kind in CACHED]


def decoder(net: TransformerBuilder, layers: int, hidden: int, vocabulary: int) -> onnx.ModelProto:
    ids = net.input("input_ids", ["batch", "sequence"], TensorProto.INT64)
    pasts = [net.input(name, ["batch", net.heads, "past", net.head_width]) for name in past_names(layers)]
    positions = encode_positions(net, ids, pasts[0])
    x = net.embed(ids, vocabulary)
    for layer in range(layers):
        x = net.op("Add", x, cached_attention(net, rms_norm(net, x), layer, positions))
        x = net.op("Add", x, feed_forward(net, rms_norm(net, x), hidden))
    logits = net.linear(rms_norm(net, x), net.width, vocabulary, bias=False)
    net.output(logits, "logits", ["batch", "sequence", vocabulary])
    return net.model()


def build() -> onnx.ModelProto:
    return decoder(TransformerBuilder("kv-decoder", opset=17), LAYERS, HIDDEN, VOCABULARY)


def make_feed(rng: Rng, scale: float) -> Feed:
    past_shape = (1, WIDTH // HEAD_WIDTH, scaled(128, scale), HEAD_WIDTH)
    pasts = {name: rng.standard_normal(past_shape, np.float32) for name in past_names(LAYERS)}
    return {"input_ids": rng.integers(VOCABULARY, size=(1, scaled(16, scale))), **pasts}


SAMPLE = Sample(build=build, make_feed=make_feed)
