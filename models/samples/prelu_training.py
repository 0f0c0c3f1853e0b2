"""One training step of y = prelu(x, slope) under the loss sum((y - target)^2) / 2, averaged over positions.

With dy = (y - target) / (height * width), the gradients are
    input_gradient = dy * (1 if x > 0 else slope)
    slope_gradient = the sum of dy * min(x, 0) over all but the channels
"""

import numpy as np
import onnx

from ..feeds import Feed, Rng, scaled
from .builder import GraphBuilder, Shape
from .sample import Sample
from .vision import blotchy_images

CHANNELS = 32
SIDE = 32
SLOPE_SHAPE = (CHANNELS, 1, 1)


def build() -> onnx.ModelProto:
    net = GraphBuilder("prelu-training", opset=16)
    shape: Shape = ["batch", CHANNELS, SIDE, SIDE]
    x, slope, target = net.input("x", shape), net.input("slope", SLOPE_SHAPE), net.input("target", shape)
    y = net.op("PRelu", x, slope)
    error = net.op("Sub", y, target)
    dy = net.op("Div", error, float(SIDE * SIDE))
    positive = net.op("Greater", x, 0.0)
    input_gradient = net.op("Where", positive, dy, net.op("Mul", dy, slope))
    slope_terms = net.op("Where", positive, 0.0, net.op("Mul", dy, x))
    slope_gradient = net.op("Reshape", net.op("ReduceSum", slope_terms, [0, 2, 3]), list(SLOPE_SHAPE))
    loss = net.op("Mul", net.op("ReduceSum", net.op("Mul", error, dy), keepdims=0), 0.5)
    net.output(y, "y", shape)
    net.output(loss, "loss", [])
    net.output(input_gradient, "input_gradient", shape)
    net.output(slope_gradient, "slope_gradient", SLOPE_SHAPE)
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    x, target = (blotchy_images(rng, scaled(8, scale), CHANNELS, SIDE) for _ in range(2))
    return {"x": x, "slope": rng.uniform(-0.5, 1.2, SLOPE_SHAPE).astype(np.float32), "target": target}


SAMPLE = Sample(build=build, make_feed=make_feed)
