"""Inputs at the edge of what onnxruntime runs. Every pass must be right there without verification."""

import numpy as np
import onnx
import pytest
from fuser.passes.common.layers import Layer

import fuser
from tests.choices import forced, rewritten_with
from tests.support import assert_same_answers, normal, op_counts, ops, parse, rewritten, run

EVERYTHING = ("simplify", "fuse", "layout", "target")


def assert_right(model, *feeds):
    for target in ("onnx", "cpu"):
        forced(model, *EVERYTHING, feeds=feeds, target=target)
    return rewritten(model, feeds=feeds[0])


def test_axes_with_one_name_are_not_one_size():
    model = parse(
        "(float[S] a, float[S] b) => (int64[1] y) { m = Shape(a)  n = Shape(b)  y = Sub(m, n) }",
    )
    assert_right(model, {"a": normal(3), "b": normal(7)})


def test_a_shared_name_does_not_spread_to_buffers():
    model = parse(
        """(float[S, 4] a, float[S, 4] b) => (float[4] y) { p = Neg(a)  q = ReduceMax<axes=[0], keepdims=0>(p)
        r = Identity(q)  s = Add(b, r)  y = ReduceMax<axes=[0], keepdims=0>(s) }"""
    )
    result = fuser.optimize(model, verify=False, tune=False).model
    assert [info.name for info in result.graph.value_info] == ["s"]
    assert run(result, {"a": normal(2, 4), "b": normal(9, 4)})[0].shape == (4,)


@pytest.mark.parametrize("nodes", ["r = Relu(x)  y = Identity(r)", "y = Relu(x)  r = Relu(x)"])
def test_a_stale_output_shape_stays_off_inner_tensors(nodes):
    model = parse(f"(float[N, 4] x) => (float[1, 4] y, int64[2] z) {{ {nodes}  z = Shape(r) }}")
    result = fuser.optimize(model, passes="no-ops,common-subexpressions", verify=False, tune=False).model
    assert run(result, {"x": normal(3, 4)}, optimized=True)[1].tolist() == [3, 4]


def test_an_empty_part_of_a_concat_may_have_any_other_sizes():
    model = parse(
        """(float[P, L, 4] past, float[B, S, 4] x) => (int64[3] y)
        { j = Concat<axis=1>(past, x)  a = Shape<end=1>(past)  b = Shape<end=1>(j)  d = Sub(a, b)
          y = Concat<axis=0>(d, a, b) }"""
    )
    assert_right(model, {"past": normal(1, 0, 4), "x": normal(3, 2, 4)})


def test_einsum_broadcasts():
    model = parse(
        """(float[N, 3, 4] x) => (float[2, M, 4] y)
        { e = Einsum<equation="...ij,...jk->...ik">(w, x)  y = Transpose<perm=[1, 0, 2]>(e) }""",
        w=normal(1, 2, 3),
    )
    assert_right(model, {"x": normal(3, 3, 4)})


def test_a_product_of_sizes_may_be_negative():
    text = """(float[N] x) => (bool[1] y) { s = Shape(x)  d = Sub(s, three)  p = ReduceProd(d)
    y = Less(p, zero) }"""
    assert_right(parse(text, three=[3], zero=[0]), {"x": normal(2)})


def test_a_branch_for_another_width_still_loads():
    model = parse(
        """(float[N, 2, 3] x, bool c) => (float[N, 2] y) { s = Shape<end=1>(x)  m = Max(s, zero)
        t = Concat<axis=0>(m, rest)  r = Reshape(x, t)  y = If(c) <
        then_branch = a () => (float[A, 2] u) { u = MatMul(r, six) },
        else_branch = b () => (float[B, 2] v) { v = MatMul(r, four) } > }""",
        **{"zero": [0], "rest": [-1], "six": normal(6, 2), "four": normal(4, 2)},
    )
    assert_right(model, {"x": normal(2, 2, 3), "c": np.array(True)})


def test_inlined_nodes_get_names_of_their_own():
    model = parse(
        """(float[2] x) => (float[2] y) { [n] a = Relu(x)  y = If(yes) <
        then_branch = t () => (float[2] u) { [n] u = Sin(a) }, else_branch = e () => (float[2] v)
        { v = Cos(a) } > }""",
        yes=True,
    )
    assert ops(assert_right(model, {"x": normal(2)})) == ["Relu", "Sin"]


SCALERS = {
    "matmul": "a = Sub(x, mean)  b = Div(a, spread)  y = MatMul(b, w)",
    "chain": "a = Sub(x, mean)  b = Div(a, spread)  c = Add(b, spread)  y = Neg(c)",
    "two layers": "a = Gemm(x, eye, negated)  y = MatMul(a, w)",
    "ramp": "a = Sub(x, far)  b = Mul(a, third)  y = Clip(b, zero, one)",
}


@pytest.mark.parametrize("nodes", SCALERS.values(), ids=SCALERS)
def test_a_large_offset_is_not_folded_into_a_sum(nodes):
    mean = np.full(4, 101325.3, np.float32)
    model = parse(
        f"(float[N, 4] x) => (float[N, 4] y) {{ {nodes} }}",
        **{"mean": mean, "negated": -mean, "far": mean[0], "spread": np.float32([3, 0.7, 2, 0.1])},
        **{"w": normal(4, 4), "eye": np.eye(4, dtype=np.float32), "third": 1 / 3, "zero": 0.0, "one": 1.0},
    )
    assert_right(model, {"x": mean + normal(64, 4)})


def test_an_ordinary_normalisation_is_still_folded():
    text = f"(float[N, 4] x) => (float[N, 4] y) {{ {SCALERS['matmul']} }}"
    model = parse(text, mean=np.full(4, 120, np.float32), spread=np.full(4, 60, np.float32), w=normal(4, 4))
    assert not {"Sub", "Div"} & set(ops(rewritten(model)))


@pytest.mark.parametrize(
    "tail",
    [
        "m = ReduceMax<axes=[2, 3]>(a)",
        "p = PRelu(a, slopes)  m = ReduceMin<axes=[2, 3]>(p)",
        "l = LeakyRelu(a)  m = GlobalMaxPool(l)",
    ],
)
def test_a_mask_stays_infinite(tail):
    model = parse(
        f"""(float[N, 8, 4, 4] x, float[N, 8, 4, 4] mask) => (float[N, 8, 1, 1] y)
        {{ c = Conv(x, w)  a = Add(c, mask)  {tail}  y = Mul(m, tiny) }}""",
        **{"w": normal(8, 8, 1, 1), "slopes": 1 + abs(normal(8, 1, 1)), "tiny": 1e-38},
    )
    feeds = {"x": normal(1, 8, 4, 4), "mask": np.full((1, 8, 4, 4), -np.inf, np.float32)}
    assert op_counts(forced(model, "fuse", "layout", feeds=[feeds])) == op_counts(model)


def test_a_mean_of_open_length_is_no_running_sum():
    text = """(float[1, 1, 32, W] x) => (float[1, 16, 1, 1] y) { c = Conv(x, w)  r = Relu(c)
    y = ReduceMean<axes=[2, 3]>(r) }"""
    assert_right(parse(text, w=normal(16, 1, 1, 1)), {"x": np.full((1, 1, 32, 16000), 0.7, np.float32)})


def test_bounds_of_one_element_stay_bounds():
    model = parse(
        """(float[1, 4, 9] x) => (float[1, 72, 9] y) { d = Conv<pads=[1, 1]>(x, w)
        y = Clip(d, low, high) }""",
        **{"w": normal(72, 4, 3), "low": [0.0], "high": [6.0]},
    )
    assert_right(model, {"x": normal(1, 4, 9)})


def test_a_slope_may_widen_its_input():
    assert_right(
        parse("(float[N, C] x) => (float[N, 4] y) { y = PRelu(x, s) }", s=[0.2] * 4), {"x": normal(2, 1)}
    )


def test_an_empty_auto_pad_is_not_set():
    model = parse(
        """(float[1, 4, 6, 6] x) => (float[1, 4, 8, 8] y) { a = Add(x, k)
        y = Conv<auto_pad="", pads=[1, 1, 1, 1]>(a, w) }""",
        **{"k": normal(4, 1, 1), "w": normal(4, 4, 1, 1)},
    )
    assert_right(model, {"x": normal(1, 4, 6, 6)})


def test_denormal_weights_go_only_where_their_own_output_dwarfs_them():
    w = np.float32([[1, 1e-39, 1], [1, 1e-39, 1e-39]])
    model = parse("(float[1, 2] x) => (float[1, 3] y) { a = MatMul(x, w)  y = Log(a) }", w=w)
    (kept,) = assert_right(model, {"x": np.float32([[1, 2]])}).graph.initializer
    assert (onnx.numpy_helper.to_array(kept) > 0).tolist() == [[True] * 3, [True, True, False]]


def test_a_conv_transpose_takes_an_empty_batch():
    text = "(float[N, 8, T] x) => (float[N, 4, U] y) { y = ConvTranspose<strides=[4], pads=[2, 2]>(x, w) }"
    assert_right(parse(text, w=normal(8, 4, 8)), {"x": normal(2, 8, 5)}, {"x": normal(0, 8, 5)})


def test_a_default_epsilon_is_that_of_the_old_operator():
    text = """(float[1, 4, 8] x, float[1, 4, 8] z) => (float[1, 4, 8] y) { s = Add(x, z)
    y = LayerNormalization(s, g) }"""
    model = parse(text, 13, g=normal(8))
    result = rewritten_with(model, ["skip-layer-norm"], None, {"target": "cpu"})
    assert ops(result) == ["SkipLayerNormalization"]
    assert_same_answers(model, result, {"x": normal(1, 4, 8) / 1000, "z": normal(1, 4, 8, seed=1) / 1000})


def test_a_dense_layer_in_a_branch_may_read_the_outer_graph():
    model = parse(
        """(float[N, 128] x, bool c) => (float[N, 128] y) { y = If(c) <
        then_branch = a () => (float[A, 128] u) { u = MatMul(x, w) },
        else_branch = b () => (float[B, 128] v) { v = Relu(x) } > }""",
        w=normal(128, 128),
    )
    assert_right(model, {"x": normal(2, 128), "c": np.array(True)})


def test_an_8_bit_average_takes_any_number_of_pixels():
    text = """(float[N, 1, H, W] x) => (float[N, 1, 1, 1] y) { a = Conv(x, w)  r = Relu(a)
    g = GlobalAveragePool(r)  y = Conv(g, w) }"""
    model, rng = parse(text, w=np.full((1, 1, 1, 1), 0.7, np.float32)), np.random.default_rng(0)
    samples = [{"x": rng.random((1, 1, 32, 32), np.float32)} for _ in range(8)]
    result = fuser.optimize(model, precision="int8", samples=samples, tune=False, tolerance=1).model
    assert op_counts(result)["QLinearConv"] == 2
    assert run(result, {"x": rng.random((1, 1, 4096, 4096), np.float32)}, True)[0] == pytest.approx(
        0.245, 0.02
    )


@pytest.mark.parametrize(
    ("opset", "text", "weights"),
    [
        (
            23,
            "(float[1, 4, 16, 8] x) => (float[1, 4, 16, 8] y) { q = MatMul(x, w)  y = Attention(q, q, x) }",
            {},
        ),
        (
            17,
            """(float[B, S, 8] x) => (float[B, S, 8] y) { t = Transpose<perm=[1, 0, 2]>(x)
            s = GRU<hidden_size=8>(t, g, g)  q = Squeeze(s, one)  b = Transpose<perm=[1, 0, 2]>(q)
            y = MatMul(b, w) }""",
            {"g": normal(1, 24, 8) / 3, "one": [1]},
        ),
    ],
    ids=["attention", "batch first"],
)
def test_half_is_written_in_a_form_that_loads(opset, text, weights):
    model = parse(text, opset, w=normal(8, 8) / 3, **weights)
    result = fuser.optimize(model, precision="fp16", verify=False, tune=False).model
    assert "float16" in fuser.inspect(result).weights
    assert fuser.compare(model, result, timed=False).passed


def test_many_heads_are_looked_at_once(monkeypatch):
    count, calls = 60, []
    outputs = ", ".join(f"float[N, 4] y{i}" for i in range(count))
    nodes = " ".join(f"y{i} = MatMul(x, w)" for i in range(count))
    is_parallel = Layer.is_parallel_to
    monkeypatch.setattr(Layer, "is_parallel_to", lambda *pair: calls.append(0) or is_parallel(*pair))
    rewritten(parse(f"(float[N, 4] x) => ({outputs}) {{ {nodes} }}", w=normal(4, 4)), "merge-projections")
    assert count <= len(calls) < 3 * count


def test_nested_functions_are_inlined_with_their_attributes():
    head = '<domain: "l", opset_import: ["": 17, "l": 1]>'
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17, "l": 1]> g (float[N, 4] x) => (float[N, 4] y)
        {{ y = l.twice<a=0.3>(x) }}
        {head} once <slope: float = 0.5> (p) => (q) {{ q = LeakyRelu<alpha: float = @slope>(p) }}
        {head} twice <a> (p) => (q) {{ r = l.once<slope: float = @a>(p)  q = l.once(r) }}"""
    )
    result = rewritten(model, "inline-functions")
    assert [node.attribute[0].f for node in result.graph.node] == pytest.approx([0.3, 0.5])
    assert not result.functions


def test_arithmetic_on_an_image_that_may_be_empty_becomes_no_conv():
    model = parse(
        """(float[N, 16, H, W] x) => (float[N, 16, H, W] y) { m = ReduceMax<axes=[2, 3]>(x)  t = Tanh(m)
        c = Conv(t, w)  g = Mul(c, x)  y = Mul(g, k) }""",
        w=normal(16, 16, 1, 1),
        k=normal(16, 1, 1),
    )
    assert_right(model, {"x": normal(1, 16, 4, 0)})


def test_a_scale_does_not_join_an_exact_subtraction():
    model = parse(
        """(float[N, 16, 4, 4] x) => (float[N, 16, 4, 4] y) { c = Conv<group=16>(x, ones, far)
        y = Div(c, k) }""",
        ones=np.ones((16, 1, 1, 1), np.float32),
        far=np.full(16, -9000.1, np.float32),
        k=0.3,
    )
    assert_right(model, {"x": 9000 + normal(1, 16, 4, 4)})


def test_a_backward_slice_to_the_largest_integer_stays_hidden_from_inference():
    model = parse(
        """(float[N, 4] x) => (float[N, 4] y) { s = Shape<start=1>(x)  e = Max(s, last)
        r = Slice(x, back, e, one, back)  y = Add(r, x) }""",
        **{"last": [2**63 - 1], "back": [-1], "one": [1]},
    )
    assert_right(model, {"x": normal(2, 4)})
