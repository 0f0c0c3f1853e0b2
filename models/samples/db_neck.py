"""A DB text detector on a stub backbone: a feature pyramid with nearest Resize, and a ConvTranspose head."""

import onnx

from ..feeds import Feed, Rng, scaled
from .sample import Sample
from .vision import ConvNetBuilder, Features, blotchy_images

PYRAMID_CHANNELS = 96
BRANCH_CHANNELS = 24


def activate(net: ConvNetBuilder, x: Features) -> Features:
    return net.apply("Relu", net.batch_norm(x))


def backbone(net: ConvNetBuilder, x: Features) -> list[Features]:
    """Features at 1/4, 1/8, 1/16 and 1/32 of the image's size."""
    levels = []
    for channels in (16, 16, 24, 48, 96):
        x = activate(net, net.conv(x, channels, 3, stride=2, gain=1.4))
        levels.append(x)
    return levels[1:]


def residual_excite(net: ConvNetBuilder, x: Features) -> Features:
    return net.apply("Add", x, net.squeeze_excite(x).value)


def deconvolve(net: ConvNetBuilder, x: Features, channels: int) -> Features:
    weights = net.normal(x.channels, channels, 2, 2, std=(2 / x.channels) ** 0.5)
    value = net.op("ConvTranspose", x.value, weights, kernel_shape=[2, 2], strides=[2, 2])
    bias = net.op("Reshape", net.normal(channels, std=0.1), [1, channels, 1, 1])
    return Features(net.op("Add", value, bias), channels)


def build() -> onnx.ModelProto:
    net = ConvNetBuilder("db-neck", opset=12)
    image = Features(net.input("image", ["batch", 3, "height", "width"]), 3)
    levels = [residual_excite(net, net.conv(x, PYRAMID_CHANNELS, gain=0.4)) for x in backbone(net, image)]
    for index in reversed(range(len(levels) - 1)):
        levels[index] = net.apply("Add", levels[index], net.upsample(levels[index + 1], 2).value)
    branches = [residual_excite(net, net.conv(x, BRANCH_CHANNELS, 3, gain=0.6)) for x in levels]
    coarse = [net.upsample(branches[index], 2**index) for index in (3, 2, 1)]
    x = activate(net, net.conv(net.concat(*coarse, branches[0]), BRANCH_CHANNELS, 3, gain=1.4))
    x = deconvolve(net, activate(net, deconvolve(net, x, BRANCH_CHANNELS)), 1)
    net.output(net.op("Sigmoid", x.value), "text_map", ["batch", 1, "height", "width"])
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    return {"image": blotchy_images(rng, 1, 3, scaled(192, scale, 32))}


SAMPLE = Sample(build=build, make_feed=make_feed)
