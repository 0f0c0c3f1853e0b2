"""Verification from the outside, with passes that are wrong on purpose."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

import fuser
from fuser import CheckError, InputError, Pass
from fuser.reporting.summary import comparison_facts, report_facts
from fuser.runtime import Runtime
from fuser.verify import exact
from tests.support import assert_same_answers, normal, ops, parse, random_feeds

LAYERS = parse(
    "(float[N, 8] x) => (float[N, 8] y) { i = Identity(x)  a = MatMul(i, w)  b = Relu(a)  y = Sin(b) }",
    w=normal(8, 8),
)


def editing(name, op_type, edit):
    """A pass that edits each node of a type, once."""

    def run(model, context):
        nodes = [n for n in fuser.walk(model.graph) if n.op_type == op_type and name not in n.meta]
        for node in nodes:
            node.meta[name] = True
            edit(node)
        return len(nodes)

    return Pass(name, "fuse", "", run)


def swapping(old, new, name="bad"):
    return editing(name, old, lambda node: setattr(node, "op_type", new))


def optimize(model, passes=None, **options):
    return fuser.optimize(model, passes=passes, tune=False, threads=1, **options)


def test_a_right_result_is_verified_at_two_sizes():
    found = optimize(LAYERS, strict=True).report.verification
    assert (found.verified, found.runs, found.inner_tensors) == (True, 2, 2)
    assert found.largest_error < 1e-6


@pytest.mark.parametrize("new", ["Abs", "Unheard", "Shape", "Size"])
def test_a_guilty_pass_is_left_out_and_the_others_stay(new):
    harmless = [editing(f"fine{index}", "MatMul", lambda node: None) for index in range(3)]
    passes = ["simplify", *harmless[:2], swapping("Relu", new), harmless[2]]
    result = optimize(LAYERS, passes)
    assert list(result.report.left_out) == ["bad"]
    assert result.report.verification.verified
    assert ops(result.model) == ["MatMul", "Relu", "Sin"]
    with pytest.raises(CheckError, match="bad"):
        optimize(LAYERS, passes, strict=True)


def test_two_guilty_passes():
    result = optimize(LAYERS, [swapping("Relu", "Abs", "one"), "simplify", swapping("Sin", "Cos", "two")])
    assert set(result.report.left_out) == {"one", "two"}
    assert_same_answers(LAYERS, result.model, random_feeds(LAYERS))


def test_a_pass_that_renames_an_output_is_guilty():
    result = optimize(LAYERS, [editing("bad", "Sin", lambda node: setattr(node.outputs[0], "name", "z"))])
    assert "output y is gone" in result.report.left_out["bad"]


def test_a_saturated_head_does_not_hide_an_error():
    filler = "  ".join(f"t{index + 1} = Sin(t{index})" for index in range(100))
    model = parse(
        f"""(float[4, 8] t0) => (float[4, 8] y, float[4, 8] t100)
        {{ first = Cos(t0)  a = Abs(first)  logits = Sub(a, far)  y = Sigmoid(logits)  {filler} }}""",
        far=50.0,
    )
    assert "a differs" in optimize(model, [swapping("Abs", "Neg")]).report.left_out["bad"]


def test_a_pass_that_is_right_at_one_size_only_is_guilty():
    model = parse("(float[N, 8] x) => (float[1, 8] y) { y = ReduceMax<axes = [0]>(x) }")
    bad = swapping("ReduceMax", "ReduceMin")
    assert "bad" in optimize(model, [bad]).report.left_out
    assert "bad" in optimize(model, [bad], samples=[{"x": normal(1, 8)}] * 5).report.left_out
    assert not optimize(model, [bad], fix_shape=True).report.left_out


@pytest.mark.parametrize("batch_bytes", [1, 2**20])
@pytest.mark.parametrize("telling", range(6))
def test_every_sample_counts(telling, batch_bytes, monkeypatch):
    monkeypatch.setattr(exact, "_BATCH_BYTES", batch_bytes)
    model = parse("(float[4] x) => (float[4] y) { y = Relu(x) }")
    samples = [{"x": np.full(4, -1.0 if index == telling else 1.0)} for index in range(6)]
    report = optimize(model, [swapping("Relu", "Abs")], samples=samples).report
    assert ("bad" in report.left_out, report.verification.runs) == (True, 6)


def with_runtime_bug(monkeypatch, op_type):
    """Makes the runtime's optimizer turn an operator into Neg."""
    load = Runtime.load

    def faulty(self, model, *, optimized=True, expose=()):
        if optimized:
            swapping(op_type, "Neg", "runtime").run(model := model.clone(), None)
        return load(self, model, optimized=optimized, expose=expose)

    monkeypatch.setattr(Runtime, "load", faulty)


TWO_HEADS = parse("(float[8] x) => (float[8] y, float[8] z) { y = Sin(x)  e = Exp(x)  z = Relu(e) }")


def test_the_runtimes_own_bug_is_named_and_no_pass_is_blamed(monkeypatch):
    with_runtime_bug(monkeypatch, "Sin")
    report = optimize(TWO_HEADS, [swapping("Relu", "Abs")], strict=True).report
    assert report.verification.verified and report.verification.largest_error == 0
    assert any("onnxruntime's own" in note and "y differs" in note for note in report.notes)
    assert "bad" in optimize(TWO_HEADS, [swapping("Sin", "Cos")]).report.left_out


def test_a_pass_that_leads_the_runtime_into_a_bug_is_guilty(monkeypatch):
    with_runtime_bug(monkeypatch, "Sin")
    with_runtime_bug(monkeypatch, "Abs")
    reason = optimize(TWO_HEADS, [swapping("Relu", "Abs")]).report.left_out["bad"]
    assert "z differs" in reason and "once onnxruntime has optimized it" in reason


def test_rounding_that_the_model_amplifies_blames_no_pass():
    model = parse(
        """(float[16, 16] x) => (float[16, 16] y) {
            a = MatMul(x, w)  b = Mul(a, third)  c = Abs(b)
            d = Pow(c, one)  e = Mul(d, huge)  y = Sin(e) }""",
        w=normal(16, 16),
        third=1 / 3,
        one=1.0001,
        huge=1e4,
    )
    report = optimize(model, strict=True).report
    assert any("sensitive to float rounding" in note for note in report.notes)
    assert report.verification.excused and not optimize(TWO_HEADS).report.verification.excused
    assert any("apart from elements" in fact.text for fact in report_facts(report))
    assert "bad" in optimize(model, [swapping("Abs", "Relu")]).report.left_out
    result = optimize(model).model
    for other, is_excused in ((result, True), (model, False)):
        facts = comparison_facts(fuser.compare(model, other, timed=False))
        assert any("apart from elements" in fact.text for fact in facts) == is_excused


@pytest.mark.parametrize("noise", ["Mul(x, zero)", "RandomNormalLike(x)"])
def test_the_original_is_perturbed_only_on_the_samples_that_differ_unless_it_is_random(noise, monkeypatch):
    """A perturbed session that fell out of step would draw other numbers, and so excuse any error."""
    model = parse(f"(float[4] x) => (float[4] y) {{ a = Relu(x)  n = {noise}  y = Add(a, n) }}", zero=0.0)
    wrong = parse(f"(float[4] x) => (float[4] y) {{ a = Abs(x)  n = {noise}  y = Add(a, n) }}", zero=0.0)
    samples = [{"x": np.full(4, -0.01 if index == 1 else index + 0.5)} for index in range(8)]
    perturbed, of_feeds = set(), exact.Perturbation.of_feeds
    monkeypatch.setattr(
        exact.Perturbation, "of_feeds", lambda self, fed: perturbed.add(fed.label) or of_feeds(self, fed)
    )
    assert not fuser.compare(model, wrong, samples=samples, timed=False).same
    assert len(perturbed) == (8 if "Random" in noise else 1)


@pytest.mark.parametrize(
    "body",
    [
        "r = RandomNormalLike(x)  y = Identity(r)",
        "r = RandomUniform<shape = [64]>()  s = RandomUniform<shape = [64]>()  y = Sub(r, s)",
        "p = Sigmoid(x)  r = Bernoulli(p)  y = Identity(r)",
        "r = Dropout(x, half, yes)  y = Identity(r)",
        "r = mine.Noise(x)  s = mine.Noise(r)  y = Identity(s)",
    ],
)
def test_random_operators_are_pinned_only_while_they_are_compared(body):
    model = parse(f"(float[64] x) => (float[64] y) {{ {body} }}", half=0.5, yes=True)
    nodes = [helper.make_node("RandomNormalLike", ["a"], ["n"]), helper.make_node("Add", ["a", "n"], ["b"])]
    model.functions.append(helper.make_function("mine", "Noise", ["a"], ["b"], nodes, model.opset_import))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    result = optimize(model, strict=True, samples=[{"x": normal(64, seed=seed)} for seed in range(6)])
    assert "Identity" not in ops(result.model) and not result.report.notes
    assert b"seed" not in result.model.SerializeToString()


def test_a_changed_distribution_is_caught():
    model = parse("(float[64] x) => (float[64] y) { r = RandomNormalLike(x)  y = Add(x, r) }")
    wider = editing("bad", "RandomNormalLike", lambda node: node.attributes.add(ir.AttrFloat32("scale", 2)))
    assert "bad" in optimize(model, [wider]).report.left_out


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("y = com.microsoft.Unheard(i)", "Unheard"),
        ("y = Add(i, nan)", "NaN"),
        ("y = Reshape(i, odd)", "--samples"),
    ],
)
def test_not_verified_says_why_and_keeps_the_exact_rewrites(last, cause):
    model = parse(
        f"(float[N, 4] x) => (float[A, B] y) {{ i = Identity(x)  {last} }}", nan=np.nan, odd=[7, 11]
    )
    result = optimize(model)
    assert not result.report.verification.verified
    assert cause in result.report.verification.reason
    assert "Identity" not in ops(result.model)
    with pytest.raises(CheckError, match=cause):
        optimize(model, strict=True)


def test_a_sample_that_the_original_fails_on_is_bad_input():
    model = parse("(int64[2] ids) => (float[2] y) { y = Gather(table, ids) }", table=normal(5))
    with pytest.raises(InputError, match="sample 1: the model fails on this sample"):
        optimize(model, samples=[{"ids": [0, 1]}, {"ids": [0, 9]}])
