"""A YOLO detector: split-and-concat C2f blocks, SiLU, SPPF, and one output of pixel boxes beside scores."""

import numpy as np
import onnx

from ..feeds import Feed, Rng, scaled
from .sample import Sample
from .vision import ConvNetBuilder, Features, blotchy_images

SIDE = 192
STRIDES = (8, 16)
CLASSES = 8
DISTANCE_BINS = 16


def conv_silu(
    net: ConvNetBuilder, x: Features, channels: int, kernel: int = 1, stride: int = 1, gain: float = 1.45
) -> Features:
    """The exporter has already folded BatchNorm into the bias."""
    y = net.conv(x, channels, kernel, stride=stride, bias=0, gain=gain)
    return net.apply("Mul", y, net.op("Sigmoid", y.value))


def c2f(net: ConvNetBuilder, x: Features, channels: int, depth: int, shortcut: bool) -> Features:
    half = channels // 2
    halves = net.multi_op("Split", 2, conv_silu(net, x, channels).value, [half, half], axis=1)
    parts = [Features(value, half) for value in halves]
    for _ in range(depth):
        y = conv_silu(net, conv_silu(net, parts[-1], half, 3), half, 3)
        parts.append(net.apply("Add", parts[-1], y.value) if shortcut else y)
    return conv_silu(net, net.concat(*parts), channels)


def sppf(net: ConvNetBuilder, x: Features) -> Features:
    parts = [conv_silu(net, x, x.channels // 2)]
    for _ in range(3):
        parts.append(net.apply("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4, strides=[1, 1]))
    return conv_silu(net, net.concat(*parts), x.channels, gain=0.55)


def head(net: ConvNetBuilder, x: Features) -> str:
    distances = net.conv(conv_silu(net, x, 32, 3), 4 * DISTANCE_BINS, bias=0, gain=2)
    logits = net.conv(conv_silu(net, x, 32, 3), CLASSES, bias=-1.5, gain=2)
    both = net.concat(distances, logits)
    return net.reshape(both.value, net.dimension(both.value, 0), both.channels, -1)


def decode_boxes(net: ConvNetBuilder, distance_logits: str) -> str:
    """Centres and sizes in pixels, from each anchor's distributions over its distances to the four edges."""
    bins = net.op(
        "Transpose", net.op("Reshape", distance_logits, [0, 4, DISTANCE_BINS, -1]), perm=[0, 2, 1, 3]
    )
    bin_values = np.arange(DISTANCE_BINS, dtype=np.float32).reshape(1, -1, 1, 1)
    expected = net.op("Conv", net.op("Softmax", bins, axis=1), bin_values, kernel_shape=[1, 1])
    distances = net.op("Reshape", expected, [0, 4, -1])
    grids = [np.indices((SIDE // stride,) * 2)[::-1].reshape(1, 2, -1) + 0.5 for stride in STRIDES]
    anchors = net.constant(np.concatenate(grids, axis=2))
    top_left = net.op("Sub", anchors, net.op("Slice", distances, [0], [2], [1]))
    bottom_right = net.op("Add", anchors, net.op("Slice", distances, [2], [4], [1]))
    centres = net.op("Div", net.op("Add", top_left, bottom_right), 2.0)
    boxes = net.op("Concat", centres, net.op("Sub", bottom_right, top_left), axis=1)
    return net.op("Mul", boxes, np.repeat(STRIDES, [grid.shape[2] for grid in grids]).astype(np.float32))


def build() -> onnx.ModelProto:
    net = ConvNetBuilder("yolo", opset=17)
    x = conv_silu(net, Features(net.input("image", ["batch", 3, SIDE, SIDE]), 3), 16, 3, stride=2)
    x = c2f(net, conv_silu(net, x, 32, 3, stride=2), 32, depth=1, shortcut=True)
    fine = c2f(net, conv_silu(net, x, 64, 3, stride=2), 64, depth=2, shortcut=True)
    coarse = sppf(net, c2f(net, conv_silu(net, fine, 96, 3, stride=2), 96, depth=1, shortcut=True))
    fine = c2f(net, net.concat(net.upsample(coarse, 2), fine), 64, depth=1, shortcut=False)
    coarse = c2f(net, net.concat(conv_silu(net, fine, 64, 3, stride=2), coarse), 96, depth=1, shortcut=False)
    predictions = net.op("Concat", head(net, fine), head(net, coarse), axis=2)
    distances, logits = net.multi_op("Split", 2, predictions, [4 * DISTANCE_BINS, CLASSES], axis=1)
    detections = net.op("Concat", decode_boxes(net, distances), net.op("Sigmoid", logits), axis=1)
    anchor_count = sum((SIDE // stride) ** 2 for stride in STRIDES)
    net.output(detections, "detections", ["batch", 4 + CLASSES, anchor_count])
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    return {"image": blotchy_images(rng, scaled(1, scale), 3, SIDE)}


SAMPLE = Sample(build=build, make_feed=make_feed)
