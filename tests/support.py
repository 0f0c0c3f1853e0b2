"""Builds small models from ONNX's text format, and judges a pass with onnxruntime alone."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

import fuser
from fuser import files
from fuser.files import Transaction, from_proto, to_proto
from fuser.rewriting.choices import Decision, Decisions
from fuser.rewriting.pass_manager import run_passes
from fuser.runtime import Runtime
from fuser.samples import Samples
from fuser.targets import TARGETS


def normal(*shape, seed=None):
    rng = np.random.default_rng(sum(shape) + len(shape) if seed is None else seed)
    return rng.standard_normal(shape).astype(np.float32)


def parse(text, opset=17, **weights):
    """`text` is "(inputs) => (outputs) { nodes }". Floats become float32 initializers, ints int64."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> test '
    model = onnx.parser.parse_model(header + text)
    for name, numbers in weights.items():
        array = np.asarray(numbers)
        if array.dtype == np.float64 and not isinstance(numbers, np.ndarray | np.generic):
            array = array.astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def random_feeds(model, size=5, seed=0):
    rng, weights = np.random.default_rng(seed), {tensor.name for tensor in model.graph.initializer}
    return {
        value.name: np.asarray(
            rng.standard_normal([d.dim_value or size for d in value.type.tensor_type.shape.dim]) * 2
        ).astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value in model.graph.input
        if value.name not in weights
    }


def session(model, optimized=False):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options)


def run(model, feeds, optimized=False):
    return session(model, optimized).run(None, feeds)


def assert_same_answers(original, result, feeds, tolerance=1e-4):
    wanted = run(original, feeds)
    for optimized in (False, True):
        for want, got in zip(wanted, run(result, feeds, optimized), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f":
                largest = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)
            else:
                np.testing.assert_array_equal(got, want)


def rewritten(model, *passes, feeds=None, **options):
    """Run passes (all by default) with no safety net, and require a valid model with the same answers."""
    result = fuser.optimize(model, passes=passes or None, verify=False, tune=False, **options).model
    onnx.checker.check_model(result, full_check=True)
    for each in [feeds] if feeds else [random_feeds(model, 5), random_feeds(model, 8, seed=1)]:
        assert_same_answers(model, result, each)
    return result


def run_with_choices(model, passes, options, choose):
    """The result of `Pass` objects and their records, with `choose(choice)` in the tuner's place."""
    graph, runtime = from_proto(model), Runtime.for_target(TARGETS[options.target], 1)
    decisions = Decisions(judge=lambda choice: Decision(choose(choice), choice.default))
    context = fuser.Context(options, runtime, Samples(graph, options, runtime), lambda _: None, decisions)
    run_passes(graph, passes, context)
    return to_proto(graph), context.records


def ops(model):
    return [node.op_type for node in model.graph.node]


def op_counts(model):
    return Counter(ops(model))


def save(model, path):
    with Transaction() as transaction:
        files.save(model, path, transaction)
