"""A scikit-learn pipeline as skl2onnx spells it: string categories, scaled numbers, an MLP and ZipMap."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..feeds import Feed, Rng, scaled
from .builder import GraphBuilder
from .sample import Sample

ML = "ai.onnx.ml"
COLOURS = ["amber", "blue", "green", "red", "violet"]
LABELS = ["keep", "repair", "scrap"]
MEASUREMENTS = 11
MEAN, DEVIATION = 50.0, 10.0


def preprocess(net: GraphBuilder, colour: str, measurements: str) -> str:
    one_hot = net.op("OneHotEncoder", colour, domain=ML, cats_strings=COLOURS, zeros=1)
    means = net.normal(MEASUREMENTS, mean=MEAN).tolist()
    filled = net.op(
        "Imputer", measurements, domain=ML, imputed_value_floats=means, replaced_value_float=np.nan
    )
    standard = net.op("Scaler", filled, domain=ML, offset=means, scale=[1 / DEVIATION] * MEASUREMENTS)
    return net.op("Concat", net.op("Reshape", one_hot, [-1, len(COLOURS)]), standard, axis=1)


def dense(net: GraphBuilder, x: str, inputs: int, outputs: int) -> str:
    product = net.op("MatMul", x, net.normal(inputs, outputs, std=(2 / inputs) ** 0.5))
    return net.op("Add", product, net.normal(1, outputs, std=0.1))


def build() -> onnx.ModelProto:
    net = GraphBuilder("sklearn-pipeline", opset=15)
    net.import_opset(ML, 1)
    colour = net.input("colour", ["rows", 1], TensorProto.STRING)
    features = preprocess(net, colour, net.input("measurements", ["rows", MEASUREMENTS]))
    x = net.op("Cast", features, to=TensorProto.FLOAT)
    x = net.op("Relu", dense(net, x, len(COLOURS) + MEASUREMENTS, 256))
    x = net.op("Relu", dense(net, x, 256, 256))
    probabilities = net.op("Identity", net.op("Softmax", dense(net, x, 256, len(LABELS))))
    best = net.op("ArgMax", probabilities, axis=1)
    label = net.op("ArrayFeatureExtractor", np.array(LABELS, object), best, domain=ML)
    net.output(net.op("Reshape", label, [-1]), "label", ["rows"], TensorProto.STRING)
    by_label = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    zipped = net.op("ZipMap", probabilities, domain=ML, classlabels_strings=LABELS)
    net.typed_output(zipped, "probabilities", helper.make_sequence_type_proto(by_label))
    return net.model()


def make_feed(rng: Rng, scale: float) -> Feed:
    rows = scaled(512, scale)
    measurements = rng.normal(MEAN, DEVIATION, (rows, MEASUREMENTS)).astype(np.float32)
    measurements[rng.random(measurements.shape) < 0.02] = np.nan
    colours = rng.choice([*COLOURS, "unlisted"], (rows, 1)).astype(object)
    return {"colour": colours, "measurements": measurements}


SAMPLE = Sample(build=build, make_feed=make_feed)
