"""The search, the blocklist and the final check, through a toy lossy pass that disturbs Mul nodes."""

import numpy as np
import onnx_ir as ir
import pytest

import fuser
from fuser.accuracy.observe import observe_ranges
from fuser.accuracy.search import search
from fuser.graph.names import clone
from fuser.graph.queries import label
from fuser.runtime import Runtime
from tests.support import normal, parse

COUNT = 20
SAMPLES = [{"x": normal(2, 8, seed=seed)} for seed in range(6)]


def chain():
    nodes = " ".join(f"t{i + 1} = Mul(t{i}, k{i})" for i in range(COUNT))
    text = f"(float[2,8] x) => (float[2,8] y) {{ t0 = Neg(x) {nodes} y = Neg(t{COUNT}) }}"
    return parse(text, **{f"k{i}": 1.0 for i in range(COUNT)})


def toy(harm, searched=True):
    def disturb(model, names):
        for node in model.graph:
            if label(node) in names:
                factor = np.float32(1 + harm.get(label(node), 1e-5))
                node.inputs[1].const_value = ir.tensor(factor, name=node.inputs[1].name)
        return model

    def run(model, context):
        names = [label(n) for n in model.graph if n.op_type == "Mul" and not context.blocklist.blocks(n)]
        if searched:
            names = search(names, lambda some: disturb(clone(model), some), context.budget, print).lowered
        context.record.details["kept"] = {f"t{i + 1}" for i in range(COUNT)}.difference(names)
        disturb(model, names)
        return len(names)

    return fuser.Pass("toy", "precision", "", run, precisions=("int8",))


def optimized(lossy, **options):
    return fuser.optimize(chain(), passes=[lossy], samples=SAMPLES, tune=False, metric="max", **options)


def test_only_the_harmful_nodes_go_back():
    report = optimized(toy({"t3": 0.2, "t17": 0.1, "t9": 0.01})).report
    assert report.passes["toy"].details["kept"] == {"t3", "t17"}
    assert report.verification.largest_error == pytest.approx(0.01, rel=0.05)
    assert any("thin" in note for note in report.notes)


def test_a_result_over_the_budget_is_withdrawn():
    careless = toy({"t3": 0.2}, searched=False)
    result = optimized(careless)
    assert result.model.graph.initializer == chain().graph.initializer
    assert any("stays in fp32" in note for note in result.report.notes)
    with pytest.raises(fuser.CheckError, match="over the tolerance"):
        optimized(careless, strict=True)
    assert optimized(careless, verify=False).report.passes["toy"].rewrites == COUNT


def test_unnamed_nodes_are_blocked_by_their_output():
    assert optimized(toy({}), block_nodes=["t2*"]).report.passes["toy"].details["kept"] == {"t2", "t20"}
    assert optimized(toy({}), block_ops=["M?l"]).report.passes["toy"].rewrites == 0


@pytest.mark.parametrize(
    ("option", "nearest"), [({"block_ops": ["Mull"]}, "Mul"), ({"block_nodes": ["t20x"]}, "t20")]
)
def test_a_name_that_matches_nothing_is_refused(option, nearest):
    with pytest.raises(fuser.InputError, match=f"did you mean '{nearest}'"):
        optimized(toy({}), **option)


def test_ranges_skip_a_mask_of_minus_infinity():
    model = parse("(float[2] x) => (float[2] y) { m = Add(x, mask) y = Exp(m) }", mask=[0.0, -np.inf])
    samples = [{"x": np.float32([value, 9])} for value in (-3, 2)]
    ranges = observe_ranges(fuser.files.load(model), Runtime(), samples)
    assert (ranges["m"].low, ranges["m"].high, ranges["m"].finite) == (-3, 2, False)
    assert (ranges["x"].peak, ranges["x"].finite) == (9, True)
