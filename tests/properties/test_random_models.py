"""Exact passes keep the answers of random models, in any order and whatever the tuner decides."""

import random
from collections import defaultdict
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import note

import fuser
from fuser.files import from_proto
from fuser.rewriting.pass_manager import select
from fuser.runtime import Session
from tests.properties.strategies import KINDS, describe, examples, sketch_of
from tests.support import parse, run, run_with_choices, session


def assert_equivalent(sketch, result):
    note(describe(result))
    onnx.checker.check_model(result, full_check=True)
    outputs, loaded = list(dict.fromkeys(sketch.outputs)), session(result)
    assert [value.name for value in result.graph.output] == [tensor.name for tensor in outputs]
    for index, feeds in enumerate(sketch.feeds()):
        # Rounding errors are as large as the numbers on the way, not as those that are left at the end.
        floats = [t.arrays[index] for t in sketch.tensors if t.dtype.kind == "f"]
        rounding = 4e-3 if any(array.dtype == np.float16 for array in floats) else 1e-4
        tolerance = rounding * max((float(np.abs(array).max(initial=0)) for array in floats), default=0)
        for tensor, got in zip(outputs, loaded.run(None, feeds), strict=True):
            if tensor.dtype.kind == "f":
                np.testing.assert_allclose(got, tensor.arrays[index], rtol=0, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(got, tensor.arrays[index], strict=True)


def check_passes(sketch, seed):
    rng, model = random.Random(seed), sketch.model()
    options = fuser.Options(target=rng.choice(["onnx", "cpu"]))
    everything = select(None, options)

    def check(passes):
        note(f"{options.target}: {[each.name for each in passes]}")
        result, records = run_with_choices(model, passes, options, lambda choice: rng.choice(choice.options))
        active = [each for each in passes if records[each.name].rewrites]
        if active:
            assert_equivalent(sketch, result)
        return active

    active = check(everything)
    for each in active:
        check([each])
    check(rng.sample(everything, len(everything)))
    return active


def check_second_run(sketch):
    once = fuser.optimize(sketch.model(), verify=False, tune=False).model
    assert_equivalent(sketch, once)
    again = fuser.optimize(once, verify=False, tune=False)
    is_same = again.model == once
    assert is_same, [name for name, record in again.report.passes.items() if record.rewrites]


def check_tuned_job(sketch, seed):
    """The real tuner, on a clock that gives each list of operators a random time."""
    rng = random.Random(seed)
    costs = defaultdict(lambda: rng.choice([1, 2, 4]))

    def time_in_turns(runs, rounds):
        return [[costs[tuple(node.op_type for node in each._model.graph)] for each, _ in runs]] * rounds

    options = {"samples": sketch.feeds()[0], "target": rng.choice(["onnx", "cpu"]), "verify": False}
    with mock.patch.object(Session, "time_in_turns", time_in_turns), TemporaryDirectory() as folder:
        tuned = fuser.optimize(sketch.model(), report=(plan := f"{folder}/plan.json"), **options).model
        is_replayed = fuser.optimize(sketch.model(), plan=plan, tune=False, **options).model == tuned
    assert is_replayed
    assert_equivalent(sketch, tuned)


IGNORES_NEGATIVE_AXES = run(
    parse("(float[0, 2] x) => (float[N, C] y) { y = ReduceMax<axes=[-1]>(x) }"),
    {"x": np.zeros((0, 2), np.float32)},
)[0].shape != (0, 1)
"""Whether this onnxruntime, against ONNX's definition, leaves such an axis of an empty tensor as it is."""


def check_inference(sketch):
    values = {value.name: value for node in from_proto(sketch.model()).graph for value in node.outputs}
    reduces = any(value.producer().op_type.startswith("Reduce") for value in values.values())
    for index in range(len(sketch.sizes)):
        if reduces and IGNORES_NEGATIVE_AXES and not all(each.arrays[index].size for each in sketch.tensors):
            continue
        meanings = {
            f"{t.name}:{axis}": n for t in sketch.inputs for axis, n in enumerate(t.arrays[index].shape)
        }
        for tensor in sketch.tensors:
            value, array = values[tensor.name], tensor.arrays[index]
            assert value.dtype is None or value.dtype.numpy() == array.dtype
            claims = []
            if fuser.dims(value) is not None:
                claims += zip(fuser.dims(value), array.shape, strict=True)
            if fuser.symbolic_values(value) is not None:
                claims += zip(fuser.symbolic_values(value).flat, array.flat, strict=True)
            for claim, truth in claims:
                meaning = meanings.setdefault(claim, truth) if isinstance(claim, str) else claim
                assert claim is None or meaning == truth, (tensor.name, fuser.dims(value), array.shape)


@pytest.mark.parametrize("kind", KINDS)
@examples(60)
def test_passes_keep_the_answers_together_alone_and_shuffled(kind, seeds):
    check_passes(sketch_of(kind, seeds), seeds[-1])


@pytest.mark.parametrize("kind", KINDS)
@examples(30)
def test_a_second_run_changes_nothing(kind, seeds):
    check_second_run(sketch_of(kind, seeds))


@pytest.mark.parametrize("kind", KINDS)
@examples(8)
def test_a_tuned_job_keeps_the_answers_and_replays(kind, seeds):
    check_tuned_job(sketch_of(kind, seeds), seeds[-1])


@pytest.mark.parametrize("kind", KINDS)
@examples(60)
def test_inferred_shapes_are_those_of_real_runs(kind, seeds):
    check_inference(sketch_of(kind, seeds))
