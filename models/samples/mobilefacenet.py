"""A MobileFaceNet embedder: inverted residual blocks with per-channel PRelu."""

import onnx

from ..feeds import Feed, Rng, scaled
from .sample import Sample
from .vision import ConvNetBuilder, Features, blotchy_images

SIDE = 112
EMBEDDING = 128
# Expanded channels, output channels, stride.
BLOCKS = [(64, 32, 2), (64, 32, 1), (128, 64, 2), (128, 64, 1), (256, 64, 2), (128, 64, 1)]


def activate(net: ConvNetBuilder, x: Features) -> Features:
    slopes = net.normal(x.channels, 1, 1, std=0.3, mean=0.25)
    # Trained slopes leave [0, 1] on both sides, and rewrites must cope with that.
    slopes[:2, 0, 0] = -1.1, 1.2
    return net.apply("PRelu", net.batch_norm(x), slopes)


def bottleneck(net: ConvNetBuilder, x: Features, expanded: int, channels: int, stride: int) -> Features:
    y = activate(net, net.conv(x, expanded, gain=1.25))
    y = activate(net, net.conv(y, expanded, 3, stride=stride, group=expanded, gain=1.25))
    if stride > 1:
        return net.batch_norm(net.conv(y, channels))
    return net.apply("Add", x, net.batch_norm(net.conv(y, channels, gain=0.5)).value)


def build() -> onnx.ModelProto:
    net = ConvNetBuilder("mobilefacenet", opset=13)
    x = Features(net.input("face", ["batch", 3, SIDE, SIDE]), 3)
    x = activate(net, net.conv(x, 32, 3, stride=2, gain=1.25))
    x = activate(net, net.conv(x, 32, 3, group=32, gain=1.25))
    for block in BLOCKS:
        x = bottleneck(net, x, *block)
    x = activate(net, net.conv(x, 256))
    x = net.batch_norm(net.conv(x, 256, SIDE // 16, group=256, padded=False))
    weights = net.normal(EMBEDDING, 256, std=256**-0.5)
    embedding = net.op("Gemm", net.op("Flatten", x.value, axis=1), weights, transB=1)
    net.output(net.batch_norm(Features(embedding, EMBEDDING)).value, "embedding", ["batch", EMBEDDING])
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    return {"face": blotchy_images(rng, scaled(1, scale), 3, SIDE)}


SAMPLE = Sample(build=build, make_feed=make_feed)
