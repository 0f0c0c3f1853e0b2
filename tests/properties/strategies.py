"""Random models. FUSER_EXAMPLES=2000 tries that many of each kind, and other ones on every run."""

import os
import random

import numpy as np
import onnx
from hypothesis import HealthCheck, Phase, assume, example, given, note, settings, strategies as st

from tests.properties import layer_steps, movement_steps
from tests.properties.sketch import Sketch
from tests.support import run

_ON_DEMAND = int(os.environ.get("FUSER_EXAMPLES", "0"))
_SIZES = [{"n": 2, "h": 6, "w": 5}, {"n": 1, "h": 9, "w": 8}, {"n": 3, "h": 4, "w": 4}]
_CORNER_SIZES = [{"n": 2, "h": 6, "w": 5}, {"n": 1, "h": 1, "w": 2}, {"n": 0, "h": 3, "w": 3}]
_EMPTY_SIZES = [{"n": 2, "h": 6, "w": 5}, {"n": 0, "h": 4, "w": 4}, {"n": 1, "h": 4, "w": 0}]

KINDS = {
    "movement": (
        movement_steps.STEPS,
        [["n", 4, "w"], ["h", "n", 6], [2, 1, 6], ["h", 1, "w", 4], ["w"], [4, 3], ["h", "w"], [1, "h", 1]],
    ),
    "image": (
        layer_steps.IMAGE_STEPS,
        [
            ["n", 3, "h", "w"],
            ["n", 16, "h", "w"],
            [1, 8, 8, 8],
            ["n", 4, 4, 4],
            ["n", 8, "w"],
            [1, 4, 3, "h", 4],
        ],
    ),
    "sequence": (layer_steps.SEQUENCE_STEPS, [["n", "w", 8], ["n", "w", 16], [2, 4, 4], ["n", 8], [4, 4]]),
}


def examples(count):
    """Gives a test `seeds`. They are listed, since hypothesis's own draws change with its version."""

    def decorate(test):
        for rng in map(random.Random, range(count)):
            test = example(seeds=rng.sample(range(2**32), rng.randint(2, 7)))(test)
        return settings(
            max_examples=_ON_DEMAND or count,
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink] if _ON_DEMAND else [Phase.explicit],
            suppress_health_check=list(HealthCheck),
        )(given(seeds=st.lists(st.integers(0, 2**32), min_size=2, max_size=7, unique=True))(test))

    return decorate


def scaler(g, x):
    """Another input of the same shape, far from zero, and its normalisation."""
    mean = x.dtype.type(g.pick(300.7, 9000.1, 101325.3))
    raw = g.feed(g.inputs[x], lambda *shape: (mean + g.normal(*shape)).astype(x.dtype))
    return g.op("Div", g.op("Sub", raw, float(mean)), g.pick(0.3, 1.7))


def build(kind, seed, step_seeds):
    """A seed decides each step by itself, so hypothesis can shrink a model by dropping steps."""
    steps, shapes = KINDS[kind]
    g = Sketch(0, _SIZES)
    g.seed(seed)
    g.opset = g.pick(7, 9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 20, 21, 23)
    g.sizes = g.pick(_CORNER_SIZES, _EMPTY_SIZES) if g.chance(0.4 if kind == "movement" else 0.15) else _SIZES
    g.aliases = {"w": "h", "n": g.pick("n", "h")} if g.chance(0.25) else {}
    dtype = np.float32 if kind == "image" or g.chance(0.9) else np.float64
    x = g.feed(g.choice(shapes), lambda *shape: (g.normal(*shape) * 2).astype(dtype))
    if g.chance(0.15):
        x = g.attempt(scaler, x)
    for step_seed in step_seeds:
        g.seed(f"{seed} {step_seed}")
        step, mark = g.choice(steps), len(g.tensors)
        x = g.attempt(movement_steps.nested(step) if g.chance(0.08) else step, x)
        if g.tensors[mark:] and g.chance(0.2):  # someone else needs an inner value
            needed = g.choice(g.tensors[mark:])
            user = g.pick(lambda g, x: x, movement_steps.nested(lambda g, x: x), movement_steps.flatten)
            g.outputs.append(g.attempt(user, needed))
    g.outputs.append(x)
    return g


def is_valid(sketch):
    """The checker is stricter than onnxruntime here and there, and knows more shapes than one node shows."""
    try:
        onnx.checker.check_model(sketch.model(), full_check=True)
        for feeds in sketch.feeds():
            run(sketch.model(), feeds)
    except Exception:
        return False
    return bool(sketch.nodes)


def sketch_of(kind, seeds):
    sketch = build(kind, seeds[0], seeds[1:])
    assume(is_valid(sketch))
    note(describe(sketch.model()))
    return sketch


def describe(model):
    """The model as text, without the numbers of its larger weights."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in [*copy.graph.initializer, *(a.t for node in copy.graph.node for a in node.attribute)]:
        if np.prod(tensor.dims) > 8:
            tensor.ClearField("raw_data")
    return onnx.printer.to_text(copy)
