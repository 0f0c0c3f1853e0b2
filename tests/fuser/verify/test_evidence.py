"""What the check must not be fooled by, through `optimize` and `compare` alike."""

import numpy as np
import onnx
import pytest

import fuser
from fuser.testing import assert_same_answers
from fuser.verify.elements import Answer
from tests.support import normal, parse


def compare(a, b, **options):
    return fuser.compare(a, b, timed=False, threads=1, **options)


def becoming(other):
    """A pass that gives the model the weights of another."""

    def spoil(graph):
        for tensor in other.graph.initializer:
            graph.tensors()[tensor.name].values = onnx.numpy_helper.to_array(tensor)

    return fuser.surgeon_pass(spoil)


def assert_caught(a, b, **options):
    found = compare(a, b, **options)
    assert not found.passed and not found.doubt and compare(a, a, **options).passed
    report = fuser.optimize(a, passes=[becoming(b)], tune=False, threads=1, **options).report
    assert list(report.left_out) == ["spoil"] and report.verification.verified


CAUSAL = np.triu(np.full((16, 16), -1e4, np.float32), 1)


@pytest.mark.parametrize(
    ("size", "offset", "change"),
    [
        ([640] * 12 + [1] * 4, 0, [1] * 12 + [0.98] * 4),
        ([1e5] * 15 + [1], 0, [1] * 15 + [-1]),
        (1, [0] * 15 + [-1e9], 1.02),
        (1, CAUSAL, 1.02),
        (1e-9, 0, 1.02),
    ],
    ids=["scores beside boxes", "small column", "masked column", "causal mask", "tiny output"],
)
def test_large_values_hide_no_small_ones(size, offset, change):
    text = "(float[16, 16] x) => (float[16, 16] y) { p = MatMul(x, w)  y = Add(p, b) }"
    w = normal(16, 16) * np.float32(size)
    assert_caught(*(parse(text, w=each, b=np.float32(offset)) for each in (w, w * np.float32(change))))


def test_one_near_tie_excuses_no_other_label():
    text = "(float[1, 3, 256, 256] x) => (int64[1, 1, 256, 256] y) { h = Conv(x, w)  y = ArgMax<axis=1>(h) }"
    w = 1 + 0.05 * normal(21, 3, 1, 1)
    a, nearly = parse(text, w=w), parse(text, w=np.nextafter(w, 2 * normal(21, 3, 1, 1, seed=1)))
    assert compare(a, nearly).passed
    assert_caught(a, parse(text, w=w[[1, 0, *range(2, 21)]]))


def test_a_result_that_rounding_makes_mostly_wrong_is_not_verified():
    text = "(float[16, 16] x) => (float[16, 16] y) { a = MatMul(x, w)  b = Mul(a, huge)  y = Sin(b) }"
    model = parse(text, w=normal(16, 16), huge=1e7)
    report = fuser.optimize(model, tune=False).report
    assert not report.left_out and "float rounding" in report.verification.reason


def detector(limit, seed):
    return parse(
        """(float[N, 16] x) => (float[M, 4] y) { s = ReduceMean<axes=[1], keepdims=0>(x)
        keep = Greater(s, limit)
        found = Compress<axis=0>(x, keep)  y = MatMul(found, w) }""",
        limit=limit,
        w=normal(16, 4, seed=seed),
    )


def test_louder_inputs_fill_an_empty_output():
    assert_caught(detector(5.0, 1), detector(5.0, 2))


def test_an_output_that_stays_empty_shows_nothing():
    a, b = detector(1e9, 1), detector(1e9, 2)
    assert "empty or NaN" in fuser.optimize(a, tune=False).report.verification.reason
    with pytest.raises(AssertionError, match="not verified: the original's y is empty"):
        assert_same_answers(a, b)


def branching(condition, gain, **more):
    return parse(
        f"""(float[2, 8] x, bool flag, int64 mode) => (float[2, 8] y) {{ {condition}  y = If(c) <
        then_branch = t () => (float[2, 8] a) {{ k = Constant<value_float={gain}>()  a = Mul(x, k) }},
        else_branch = e () => (float[2, 8] b) {{ b = Relu(x) }} > }}""",
        **more,
    )


@pytest.mark.parametrize("condition", ["c = Identity(flag)", "c = Equal(mode, rare)"])
def test_both_branches_are_reached(condition):
    a, b = (branching(condition, gain, rare=777) for gain in (2.0, 3.0))
    assert compare(a, a).passed and compare(a, b).outputs["y"].error == pytest.approx(0.5)


def test_only_a_changed_branch_has_to_run():
    never = "s = Sin(x)  m = ReduceMax<keepdims=0>(s)  c = Greater(m, two)"
    a, b = (branching(never, gain, two=2.0) for gain in (2.0, 3.0))
    assert compare(a, a).passed and "no input ran the then_branch" in compare(a, b).doubt
    assert fuser.optimize(a, tune=False).report.verification.verified
    dropped = parse(
        "(float[2, 8] x, bool flag, int64 mode) => (float[2, 8] z) { z = Relu(x) }".replace("z", "y")
    )
    assert not compare(a, dropped).passed


def test_an_input_with_a_default_is_fed_too():
    text = "(float[N, 4] x, float t) => (float[N, 4] y) {{ y = {} }}"
    a = parse(text.format("Div(x, t)"), t=1.0)
    assert not compare(a, parse(text.format("Identity(x)"), t=1.0)).passed
    assert not compare(a, parse("(float[N, 4] x) => (float[N, 4] y) { y = Identity(x) }")).passed


def test_axes_with_one_name_are_tried_at_different_sizes():
    text = "(float[S] a, float[S] b) => (int64[1] y) {{ y = Shape({}) }}"
    assert not compare(parse(text.format("a")), parse(text.format("b"))).passed


def test_outputs_in_another_order_are_another_interface():
    text = "(float[4] x) => (float[4] {}, float[4] {}) {{ p = Sin(x)  q = Cos(x) }}"
    with pytest.raises(fuser.InputError, match="outputs are"):
        compare(parse(text.format("p", "q")), parse(text.format("q", "p")))


def test_the_file_is_judged_with_its_declarations_and_its_faults(tmp_path):
    text = "(float[N, 4] x) => (int64[2] y) { [n] r = Relu(x)  [m] y = Shape(r) }"
    stale, twins = parse(text), parse(text.replace("[m]", "[n]"))
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [1, 4]))
    onnx.save(twins, tmp_path / "twins.onnx")
    assert not compare(parse(text), stale).passed
    assert "does not load" in compare(parse(text), tmp_path / "twins.onnx").failure


def test_half_overflows_as_on_a_gpu():
    w, v = (normal(16, 16) * 300).astype(np.float16), (normal(16, 4) * 1e-3).astype(np.float16)
    body = "h = MatMul(c, w)  s = Mul(h, h)  o = MatMul(s, v)  y = Cast<to=1>(o)"
    text = "(float[N, 16] x) => (float[N, 4] y) {{ c = Cast<to={}>(x)  {} }}"
    full = parse(text.format(1, body), w=np.float32(w), v=np.float32(v))
    assert compare(full, parse(text.format(10, body), w=w, v=v)).outputs["y"].error == np.inf


def test_a_budget_is_only_for_precision_that_the_second_model_adds():
    text = (
        "(float[N, 8] x) => (float[N, 8] y) { f = DequantizeLinear(q, s)  p = MatMul(x, f)  y = Mul(p, k) }"
    )
    a, b = (parse(text, q=np.int8(normal(8, 8) * 9), s=0.1, k=k) for k in (1.0, 1.01))
    assert (compare(a, b).passed, compare(a, b).metric) == (False, "elementwise")


def test_a_half_model_must_run_at_other_sizes_too():
    text = "(float[N, 4, 4] x) => (float[N, 16] y) { v = Cast<to=1>(w)  m = Mul(x, v)  y = Reshape(m, s) }"
    w = np.float16(normal(4, 4))
    assert (
        "does not run"
        in compare(parse(text, w=np.float32(w), s=[-1, 16]), parse(text, w=w, s=[1, 16])).failure
    )


@pytest.mark.parametrize(
    ("want", "got", "error"),
    [
        ([1.0, -4.0], [1.0, -3.0], 0.25),
        ([1.0, -np.inf, np.nan], [1.0, -np.inf, np.nan], 0),
        ([1.0, -np.inf], [1.0, np.inf], np.inf),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([1.0, 2.0], [[1.0, 2.0]], np.inf),
        ([10**6, 1], [10**6, 2], np.inf),
        (["a"], ["b"], np.inf),
        ([], [], 0),
    ],
)
def test_range_error(want, got, error):
    want, got = np.array(want), np.array(got)
    assert (
        Answer.of(want).range_error(Answer.of(got))
        == Answer.of([want]).range_error(Answer.of([got]))
        == error
    )


def test_maps_are_compared_by_key():
    assert Answer.of([{"a": 1.0, "b": 2.0}]).range_error(Answer.of([{"b": 1.0, "a": 1.0}])) == 0.5
    assert Answer.of({"a": 1.0}).range_error(Answer.of({"b": 1.0})) == np.inf


def unrelated(text, shape, seed=0, **constants):
    return [parse(text, w=normal(*shape, seed=2 * seed + each), **constants) for each in (1, 2)]


@pytest.mark.parametrize("seed", range(6))
def test_labels_do_not_agree_by_chance(seed):
    text = "(float[1,16] x) => (int64[1] y) { a = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(a) }"
    a, b = unrelated(text, (16, 2), seed)
    assert not compare(a, b).passed and compare(a, a).passed


@pytest.mark.parametrize(
    "body",
    [
        "(bool[1,8] y) { a = MatMul(x, w)  y = Greater(a, t) }",
        "(float[1,8] y) { a = Sub(x, t)  r = Relu(a)  y = MatMul(r, w) }",
        "(float[1,8] y) { a = MatMul(x, w)  b = Add(a, t)  c = Add(b, t)  y = Exp(c) }",
    ],
)
def test_inputs_reach_past_an_output_that_never_moves(body):
    a, b = unrelated(f"(float[1,16] x) => {body}", (16, 8), t=100.0)
    assert not (found := compare(a, b)).passed and not found.doubt


def test_an_output_that_no_input_moves_verifies_nothing():
    text = "(float[1,16] x) => (float[1,8] y) { a = Sub(x, t)  r = Relu(a)  y = MatMul(r, w) }"
    assert "y is 0.0 on every input" in compare(*unrelated(text, (16, 8), t=1e9)).doubt


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_samples_that_only_give_zeros_verify_no_lower_precision(precision):
    text = "(float[1,64] x) => (float[1,64] y) { a = MatMul(x, w)  b = Sub(a, t)  y = Relu(b) }"
    samples = [{"x": normal(1, 64, seed=seed)} for seed in range(4)]
    model = parse(text, w=normal(64, 64), t=60.0)
    report = fuser.optimize(model, precision=precision, samples=samples, tune=False).report
    assert "y is 0.0 on every input" in report.verification.reason


def test_a_mode_that_a_where_selects_is_tried():
    text = """(float[1,16] x, int64 mode) => (float[1,16] y) {
        a = MatMul(x, w)  e = Equal(mode, k)  y = Where(e, a, x) }"""
    assert_caught(*unrelated(text, (16, 16), k=7))


def test_labels_of_integer_inputs_are_verified_on_new_noise():
    text = """(int64[1,8] x) => (int64[1] y) {
        g = Gather(w, x)  r = ReduceMean<axes=[1], keepdims=0>(g)  y = ArgMax<axis=1, keepdims=0>(r) }"""
    assert_caught(*unrelated(text, (100, 4)))
