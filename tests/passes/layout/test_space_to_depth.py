import onnx
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse, rewritten

FOCUS = """top = Slice(x, zero, end, rows, two) low = Slice(x, one, end, rows, two)
    a = Slice(top, zero, end, columns, two) b = Slice(low, zero, end, columns, two)
    c = Slice(top, one, end, columns, two) d = Slice(low, one, end, columns, two)
    s = Concat<axis=1>(a, b, c, d)"""
STACKED = "s = SpaceToDepth<blocksize=2>(x)"


def model(nodes, geometry="pads=[1, 2, 0, 1], strides=[2, 1]", size="H, W", opset=17, **changes):
    numbers = {
        "zero": [0],
        "one": [1],
        "two": [2],
        "rows": [2],
        "columns": [-1],
        "end": [2**63 - 1],
    } | changes
    text = f"(float[N, 3, {size}] x) => (float[N, 8, A, B] y) {{ {nodes} y = Conv<{geometry}>(s, w, bias) }}"
    return parse(text, opset, w=normal(8, 12, 2, 3), bias=normal(8), **numbers)


@pytest.mark.parametrize("nodes", [FOCUS, STACKED])
def test_stacked_pixels_join_the_conv(nodes):
    feeds = [{"x": normal(2, 3, *size)} for size in [(2, 2), (6, 4), (8, 10)]]
    assert ops(forced(model(nodes), "space-to-depth", feeds=feeds)) == ["Conv"]


@pytest.mark.parametrize("geometry", ["strides=[1, 1]", 'auto_pad="SAME_LOWER"', "strides=[3, 2]"])
def test_an_empty_batch_of_odd_size_keeps_its_shape(geometry):
    feeds = [{"x": normal(*size)} for size in [(0, 3, 7, 9), (0, 3, 8, 5), (1, 3, 8, 6)]]
    assert ops(forced(model(FOCUS, geometry), "space-to-depth", feeds=feeds)) == ["Conv"]


@pytest.mark.parametrize("size", ["H, W", "8, 6"])
def test_the_other_passes_leave_a_focus_layer_to_it(size):
    assert ops(rewritten(model(FOCUS, size=size), feeds={"x": normal(1, 3, 8, 6)})) == ["Conv"]


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 28, reason="SpaceToDepth has no mode yet")
def test_pixels_stacked_within_each_channel_stay():
    assert_untouched(model('s = SpaceToDepth<blocksize=2, mode="CRD">(x)', opset=28), "space-to-depth")


def test_a_conv_to_be_quantized_keeps_its_many_channels():
    assert_untouched(model(STACKED), "space-to-depth", precision="int8")


@pytest.mark.parametrize(
    "unfit",
    [
        model(FOCUS, end=[6]),
        model(FOCUS, two=[3], size="8, 8"),
        model(FOCUS, one=[0]),
        model(FOCUS.replace("(a, b, c, d)", "(d, b, c, a)")),
        model(FOCUS.replace("low = Slice(x,", "n = Neg(x) low = Slice(n,")),
        model(STACKED, "dilations=[2, 2]"),
        model(STACKED, 'auto_pad="SAME_UPPER", strides=[2, 2]'),
    ],
)
def test_other_slices_and_convs_stay(unfit):
    assert_untouched(unfit, "space-to-depth")
