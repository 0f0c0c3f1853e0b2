"""Inferred dimensions. An expectation is a function of the input's sizes, as symbols and as numbers."""

import numpy as np
import onnx
import pytest

from fuser import DataType, dims
from fuser.graph.shapes.symbols import add, broadcast, floor_divide, maximum, minimum, multiply, product
from tests.fuser.graph.inferred import inferred, model_of
from tests.support import normal, run

CONSTANTS = {
    **{f"i{number}": [number] for number in range(4)},
    "back": [-1],
    "end": [2**63 - 1],
    "before": [-(2**63)],
    "first": 0,
    "unit": 1,
    "kernel": normal(6, 4, 3, 3),
    "halves": normal(4, 3, 2, 2),
    "border": [0, 0, 1, 0, 0, 1, 2, -1],
    "repeats": [1, 2, 3, 1],
    "heads": [0, 2, 2, -1],
    "scales": [1.0, 1.0, 2.0, 1.5],
    "corners": [[0, 1], [0, 2], [0, 3]],
}
SIZES = "s = Shape(x) n = Gather(s, i0) h = Gather(s, i2) w = Gather(s, i3) "
SYMBOLS = ("x:0", "x:2", "x:3")
OWN = None
"""A symbol that claims nothing."""

CASES = {
    "m = ReduceMax<axes=[1, 2]>(x) y = Add(m, x)": lambda n, h, w: (n, 4, h, w),
    "r = Slice(x, i0, i1, i3) t = Transpose<perm=[0, 1, 3, 2]>(r) y = Add(t, r)": (
        lambda n, h, w: (n, 4, broadcast(h, minimum(1, w)), broadcast(h, minimum(1, w)))
    ),
    "t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)": lambda n, h, w: (n, 4, h, h),
    'y = Einsum<equation="...hw,...gw->...gh">(x, x)': lambda n, h, w: (n, 4, h, h),
    'y = Einsum<equation="dcba">(x)': lambda n, h, w: (w, h, 4, n),
    "y = Concat<axis=-2>(x, x)": lambda n, h, w: (n, 4, multiply(h, 2), w),
    "y = Flatten<axis=2>(x)": lambda n, h, w: (multiply(n, 4), multiply(h, w)),
    "y = GatherND(x, corners)": lambda n, h, w: (3, h, w),
    "y = Pad(x, border)": lambda n, h, w: (n, 5, add(h, 3), add(w, -1)),
    "y = Tile(x, repeats)": lambda n, h, w: (n, 8, multiply(h, 3), w),
    "y = ConstantOfShape(s)": lambda n, h, w: (n, 4, h, w),
    "c = Concat<axis=0>(h, i1) y = Expand(scales, c)": lambda n, h, w: (h, 4),
    "u = Unsqueeze(x, i1) y = Squeeze(u, i1)": lambda n, h, w: (n, 4, h, w),
    "k = Squeeze(h) y = Range(first, k, unit)": lambda n, h, w: (h,),
    "k = Squeeze(h) y = Range(unit, k, unit)": lambda n, h, w: (maximum(add(h, -1), 0),),
    "y = Reshape(x, back)": lambda n, h, w: (product([n, 4, h, w]),),
    "y = Reshape(x, heads)": lambda n, h, w: (n, 2, 2, multiply(h, w)),
    "c = Concat<axis=0>(n, back, h, w) y = Reshape(x, c)": lambda n, h, w: (n, 4, h, w),
    # A width of zero would copy the batch.
    "c = Concat<axis=0>(w, back) y = Reshape(x, c)": lambda n, h, w: (OWN, OWN),
    "c = Concat<axis=0>(w, back) y = Reshape<allowzero=1>(x, c)": lambda n, h, w: (w, product([n, 4, h])),
    "y = Slice(x, i0, end, i2)": lambda n, h, w: (n, 4, h, w),
    "y = Slice(x, i1, back, i1)": lambda n, h, w: (n, 2, h, w),
    "y = Slice(x, i0, i2, i2)": lambda n, h, w: (n, 4, minimum(h, 2), w),
    "y = Slice(x, i0, back, i2)": lambda n, h, w: (n, 4, maximum(add(h, -1), 0), w),
    "y = Slice(x, i0, end, i2, i2)": lambda n, h, w: (n, 4, floor_divide(add(h, 1), 2), w),
    "y = Slice(x, back, before, i2, back)": lambda n, h, w: (n, 4, h, w),
    "c = Concat<axis=2>(x, x) y = Slice(c, h, end, i2)": lambda n, h, w: (n, 4, h, w),
    # The bound may be negative, and then counts from the end.
    "k = Sub(h, i3) y = Slice(x, i0, k, i2)": lambda n, h, w: (n, 4, OWN, w),
    "y = Conv<pads=[1, 1, 1, 2]>(x, kernel)": lambda n, h, w: (n, 6, h, add(w, 1)),
    "y = Conv<pads=[2, 1, 2, 1], dilations=[2, 1], strides=[1, 2]>(x, kernel)": (
        lambda n, h, w: (n, 6, h, OWN)
    ),
    'y = Conv<auto_pad="SAME_UPPER", strides=[2, 1]>(x, kernel)': (
        lambda n, h, w: (n, 6, floor_divide(add(h, 1), 2), w)
    ),
    "y = ConvTranspose<strides=[2, 2], group=2, output_padding=[0, 1]>(x, halves)": (
        lambda n, h, w: (n, 6, multiply(h, 2), add(multiply(w, 2), 1))
    ),
    "y = MaxPool<kernel_shape=[2, 1]>(x)": lambda n, h, w: (n, 4, add(h, -1), w),
    "y = Resize(x, , scales)": lambda n, h, w: (n, 4, multiply(h, 2), OWN),
    "c = Concat<axis=0>(n, i2, w, h) y = Resize(x, , , c)": lambda n, h, w: (n, 2, w, h),
}


def model(nodes, size="N, 4, H, W", opset=17):
    return model_of(f"float[{size}] x", SIZES + nodes, opset, **CONSTANTS)


def dims_of(nodes, *arguments):
    return dims(inferred(model(nodes, *arguments))["y"])


@pytest.mark.parametrize("nodes", CASES)
def test_dynamic_sizes(nodes):
    for size, wanted in zip(dims_of(nodes), CASES[nodes](*SYMBOLS), strict=True):
        assert size == wanted if wanted is not OWN else size.startswith(("~", "y:")), size
    for n, h, w in [(1, 2, 3), (2, 7, 4)]:
        (real,) = run(model(nodes), {"x": normal(n, 4, h, w)})
        assert all(
            claim in (OWN, size) for size, claim in zip(real.shape, CASES[nodes](n, h, w), strict=True)
        )


@pytest.mark.parametrize("nodes", CASES)
def test_static_sizes_are_those_of_the_runtime(nodes):
    assert dims_of(nodes, "2, 4, 7, 5") == run(model(nodes), {"x": normal(2, 4, 7, 5)})[0].shape


@pytest.mark.parametrize("ceil", [0, 1])
@pytest.mark.parametrize("pads", ["0, 0, 0, 0", "1, 0, 1, 1"])
@pytest.mark.parametrize("size", [(2, 3), (4, 5), (6, 7)])
def test_a_pools_size_is_right_or_open(size, pads, ceil):
    nodes = f"y = MaxPool<kernel_shape=[2, 2], strides=[2, 3], pads=[{pads}], ceil_mode={ceil}>(x)"
    (real,) = run(model(nodes), {"x": normal(1, 4, *size)})
    for found, wanted in zip(dims_of(nodes, f"1, 4, {size[0]}, {size[1]}"), real.shape, strict=True):
        assert found == wanted or (ceil and isinstance(found, str))


def test_equal_windows_give_equal_symbols():
    nodes = """a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, kernel)  b = Conv<strides=[2, 2]>(x, kernel)
        y = MaxPool<kernel_shape=[1, 1], strides=[2, 2]>(x)"""
    values = inferred(model(nodes))
    assert dims(values["a"])[2:] == dims(values["y"])[2:] != dims(values["b"])[2:]


def test_a_bound_that_may_be_negative_is_not_taken_for_the_length():
    nodes = "k = Sub(h, i3) c = Concat<axis=0>(n, i1, k, w) z = ConstantOfShape(c) y = Slice(x, i0, k, i2)"
    values = inferred(model(nodes))
    assert run(model(nodes.replace("z = ConstantOfShape(c)", "")), {"x": normal(1, 4, 2, 1)})[0].shape[2] == 1
    assert dims(values["y"])[2] != dims(values["z"])[2] == add("x:2", -3)


@pytest.mark.parametrize(("allowzero", "wanted"), [(1, "x:2"), (0, "y:0")])
def test_a_reshape_of_an_unknown_shape_takes_the_sizes_that_cannot_mean_a_copy(allowzero, wanted):
    nodes = f"u = Squeeze(x) c = Concat<axis=0>(h, i2) y = Reshape<allowzero={allowzero}>(u, c)"
    assert dims_of(nodes) == (wanted, 2)


def test_a_size_that_may_mean_a_copy_of_a_fixed_one_stays_unknown():
    each = model_of(
        "float[5, N] x, float[M] other",
        "m = Shape(other) c = Concat<axis=0>(m, rest) y = Reshape(x, c)",
        rest=[-1],
    )
    found = inferred(each)
    assert dims(found["y"])[0] != dims(found["other"])[0]


def test_a_reshape_works_out_the_one_size_that_it_is_not_told():
    each = model_of(
        "float[N, 6] x, int64[1] free", "c = Concat<axis=0>(free, i3) y = Reshape(x, c)", **CONSTANTS
    )
    assert dims(inferred(each)["y"]) == (multiply("x:0", 2), 3)


def test_a_squeeze_without_axes_has_a_rank_only_if_no_open_size_can_be_one():
    assert dims_of("y = Squeeze(x)") is None
    assert dims_of("y = Squeeze(x)", "1, 4, 1, 3") == (4, 3)


def test_declared_names_and_inner_shapes_are_not_trusted():
    each = model_of("float[N, N] x", "r = Relu(x) y = Neg(r)")
    each.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [3, 3]))
    assert dims(inferred(each)["y"]) == ("x:0", "x:1")


def test_an_if_has_the_sizes_that_both_branches_agree_on():
    nodes = """y = If(c) <then_branch = t () => (p) { p = Relu(x) },
        else_branch = e () => (q) { q = Concat<axis=1>(x, x) }>"""
    y = inferred(model_of("float[N, 2, 3] x, bool c", nodes))["y"]
    assert (y.dtype, dims(y)) == (DataType.FLOAT, ("x:0", "y:1", 3))


def test_nodes_that_share_onnxs_cached_answer_keep_their_own_symbols():
    values = inferred(model_of("float[A, B] x, float[C, D] z", "a = Transpose(x) y = Transpose(z)"))
    assert (dims(values["a"]), dims(values["y"])) == (("x:1", "x:0"), ("z:1", "z:0"))


def test_nodes_that_differ_in_a_type_an_attribute_or_a_setting_share_no_cached_answer():
    nodes = """a = ReduceSum(x, i0)  b = ReduceSum(x, i1)  c = ReduceSum<keepdims=0>(x, i1)
        y = ReduceSum(z, i0)"""
    values = inferred(model_of("float[2, 3] x, int32[2, 3] z", nodes, **CONSTANTS))
    assert [dims(values[name]) for name in "abcy"] == [(1, 3), (2, 1), (2,), (1, 3)]
    assert (values["a"].dtype, values["y"].dtype) == (DataType.FLOAT, DataType.INT32)


def test_a_node_whose_inputs_do_not_fit_has_no_shape():
    each = model_of("float[2, 3] x", "y = MatMul(x, w)", w=np.ones((4, 4), np.float32))
    assert dims(inferred(each)["y"]) is None
