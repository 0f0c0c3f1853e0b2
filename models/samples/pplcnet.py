"""A PP-LCNet classifier as Paddle exports it: spelled-out hard-swish, scalar affines and squeeze-excite."""

import onnx

from ..feeds import Feed, Rng, scaled
from .sample import Sample
from .vision import ConvNetBuilder, Features, blotchy_images

CLASSES = 10
# Depthwise kernel, output channels, stride, squeeze-excite.
BLOCKS = [
    (3, 32, 1, False),
    (3, 64, 2, False),
    (3, 64, 1, False),
    (3, 128, 2, False),
    (5, 128, 1, False),
    (5, 256, 2, True),
    (5, 256, 1, True),
]


def hard_swish(net: ConvNetBuilder, x: Features) -> Features:
    gate = net.op("Clip", net.op("Add", x.value, 3.0), 0.0, 6.0)
    return net.apply("Div", net.apply("Mul", x, gate), 6.0)


def learned_affine(net: ConvNetBuilder, x: Features, gain: float) -> Features:
    stretched = net.op("Mul", net.uniform(1, low=0.95 * gain, high=1.05 * gain), x.value)
    return Features(net.op("Add", stretched, net.normal(1, std=0.05, mean=-0.4)), x.channels)


def activate(net: ConvNetBuilder, x: Features) -> Features:
    return learned_affine(net, hard_swish(net, net.batch_norm(x)), gain=1.6)


def build() -> onnx.ModelProto:
    net = ConvNetBuilder("pplcnet", opset=12)
    x = Features(net.input("image", ["batch", 3, "height", "width"]), 3)
    x = activate(net, net.conv(x, 16, 3, stride=2, gain=1.8))
    for kernel, channels, stride, excite in BLOCKS:
        x = activate(net, net.conv(x, x.channels, kernel, stride=stride, group=x.channels))
        if excite:
            x = net.squeeze_excite(x)
        x = activate(net, net.conv(x, channels, gain=1.3 if excite else 1))
    x = hard_swish(net, net.conv(net.apply("GlobalAveragePool", x), 512, gain=1.5))
    batch = net.op("Slice", net.op("Shape", x.value), [0], [1], [0])
    product = net.op("MatMul", net.reshape(x.value, batch, x.channels), net.normal(512, CLASSES, std=0.05))
    logits = net.op("Add", product, net.normal(CLASSES, std=0.1))
    net.output(net.op("Softmax", logits, axis=1), "probabilities", ["batch", CLASSES])
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    return {"image": blotchy_images(rng, 1, 3, scaled(192, scale, 16))}


SAMPLE = Sample(build=build, make_feed=make_feed)
