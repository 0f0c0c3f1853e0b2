"""Models that are broken in one small place. The check must catch each whose answers change."""

import random

import numpy as np
import onnx
import pytest

import fuser
from fuser import files
from fuser.runtime import Runtime
from models.samples import SAMPLES
from tests.support import run


def negate_a_channel(model, rng):
    constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    tensor = rng.choice(
        [t for t in (*model.graph.initializer, *constants) if t.data_type == 1 and len(t.dims) > 1]
    )
    array = onnx.numpy_helper.to_array(tensor).copy()
    array[rng.randrange(len(array))] *= -1
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def swap_operands(model, rng):
    node = rng.choice(
        [n for n in model.graph.node if n.op_type in ("Sub", "Div", "Concat", "Pow") and n.input[1:]]
    )
    node.input[0], node.input[1] = node.input[1], node.input[0]


def change_an_axis(model, rng):
    attribute = rng.choice(
        [a for node in model.graph.node for a in node.attribute if a.name in ("axis", "perm")]
    )
    if attribute.ints:
        attribute.ints[-1], attribute.ints[-2] = attribute.ints[-2], attribute.ints[-1]
    else:
        attribute.i = attribute.i - 1 if attribute.i else 1


def changes(want, got):
    """By a plain measure that shares nothing with the check: an element that matters moves by 1%."""
    if want.shape != got.shape or want.dtype.kind != "f":
        return not np.array_equal(want, got)
    return not np.allclose(got, want, rtol=0.01, atol=1e-3 * np.abs(want).max(), equal_nan=True)


def assert_all_caught(model, feeds, count):
    wanted, changed = run(model, feeds), 0
    for seed in range(count):
        mutant = onnx.ModelProto.FromString(model.SerializeToString())
        try:
            (negate_a_channel, swap_operands, change_an_axis)[seed % 3](mutant, random.Random(seed))
            # In a process of its own, since onnxruntime aborts on some mutants.
            answers = Runtime(threads=1).load(files.load(mutant), optimized=False).run(feeds).values()
        except Exception:  # there is nothing to mutate, or the mutant does not run
            continue
        if any(map(changes, wanted, answers, strict=True)):
            changed += 1
            assert not fuser.compare(model, mutant, samples=feeds, timed=False).passed, seed
    assert changed


@pytest.mark.parametrize("name", ["pplcnet", "transformer", "kv-decoder", "yolo"])
def test_generated_models(name):
    assert_all_caught(SAMPLES[name].build(), SAMPLES[name].feeds(1, scale=0.5)[0], 12)


@pytest.mark.zoo
@pytest.mark.parametrize(
    "name",
    [
        "ocr-cls",
        "mtcnn-pnet",
        "magika",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("ocr4-rec", "minilm")),
    ],
)
def test_trained_models(name):
    from models.zoo import ZOO

    assert_all_caught(onnx.load(ZOO[name].path()), ZOO[name].feeds(1, scale=0.3)[0], 24)
