import itertools
import re

import numpy as np
import pytest

from fuser import Options
from fuser.rewriting.pass_manager import select
from tests.choices import assert_untouched, forced, rewritten_with, weight_shapes
from tests.loaded import kernels, needs_blocked_layout
from tests.support import assert_same_answers, normal, op_counts, parse, run_with_choices

SAME = "Conv<pads=[1, 1, 1, 1]>"
RESIDUAL = f"c = {SAME}(x, w, b) r = Relu(c) d = {SAME}(r, v) s = Add(d, x) y = Relu(s)"
VALID = "c = Conv(x, w, b) r = LeakyRelu(c) d = Conv(r, v, b) l = LeakyRelu(d) y = Conv(l, narrow)"
BOTTLENECKS = f"""c = {SAME}(x, w, b) g = Sigmoid(c) m = Mul(c, g) n = {SAME}(m, half) e = Relu(n)
    y = Concat<axis=1>(e, m)"""
SIZES = [(1, 1), (2, 3), (3, 2), (4, 4), (5, 7), (6, 1), (7, 6), (8, 8), (13, 9)]


def stage(nodes, size="H, W", channels=32, opset=17, **weights):
    shapes = {"w": (channels, 3, 3), "v": (channels, 3, 3), "narrow": (4, 2, 2), "half": (16, 3, 3)}
    for seed, (name, (outputs, *kernel)) in enumerate(shapes.items()):
        weights.setdefault(name, normal(outputs, channels, *kernel, seed=seed) / np.float32(channels / 2))
    used = {
        name: array
        for name, array in ({"b": normal(channels)} | weights).items()
        if name in re.findall(r"\w+", nodes)
    }
    return parse(f"(float[N, {channels}, {size}] x) => (float[N, C, A, B] y) {{ {nodes} }}", opset, **used)


def images(channels, margin=0):
    sizes = [(2, *np.add(size, margin)) for size in SIZES] + [(0, 9 + margin, 9 + margin)]
    return [{"x": normal(batch, channels, height, width)} for batch, height, width in sizes]


@pytest.mark.parametrize(("tile", "channels", "products"), [("4", 32, 6), ("4x2", 128, 24), ("2x2", 128, 16)])
@pytest.mark.parametrize(
    ("nodes", "margin", "layers"), [(RESIDUAL, 0, 2), (VALID, 5, 2), (BOTTLENECKS, 0, 1)]
)
def test_a_stage_is_right_at_every_size(nodes, margin, layers, tile, channels, products):
    result = forced(stage(nodes, channels=channels), "winograd", option=tile, feeds=images(channels, margin))
    product = (channels, channels, 1, 3 if tile == "4" else 1)
    assert weight_shapes(result).count(product) == layers * products


@pytest.mark.parametrize(("tile", "channels"), [("4", 32), ("4x2", 128)])
@pytest.mark.parametrize("size", ["12, 10", "12, 9", "13, 10", "12, W"])
@pytest.mark.parametrize("nodes", [RESIDUAL, BOTTLENECKS, VALID])
def test_a_stage_of_static_size(nodes, size, tile, channels):
    model = stage(nodes, size, channels)
    feeds = [{"x": normal(1, channels, *map(int, size.replace("W", "7").split(",")))}]
    assert (channels, channels, 3, 3) not in weight_shapes(
        forced(model, "winograd", option=tile, feeds=feeds)
    )


@pytest.mark.parametrize(
    ("taps", "pads"), list(itertools.product([3, 5], ["0, 1, 0, 1", "1, 1, 2, 0", "6, 0, 3, 4"]))
)
def test_any_padding_and_any_geometry_along_the_rows(taps, pads):
    conv = f"Conv<pads=[{pads}], strides=[1, 2], dilations=[1, 2]>"
    model = stage(f"c = {conv}(x, w, b) r = Relu(c) y = {conv}(r, w, b)", w=normal(32, 32, taps, 3) / 8)
    result = forced(model, "winograd", feeds=images(32, 12))
    assert weight_shapes(result).count((32, 32, 1, 3)) == 2 * (taps + 3)


@pytest.mark.parametrize("pads", ["0, 2, 0, 1", "0, 0, 0, 3", "1, 3, 0, 0"])
def test_a_narrowing_conv_may_pad_its_rows_by_more_than_its_kernel(pads):
    model = stage(f"c = Conv(x, w) y = Conv<pads=[{pads}]>(c, narrow)")
    assert (32, 32, 3, 3) not in weight_shapes(forced(model, "winograd", feeds=images(32, 5)))


@pytest.mark.parametrize("opset", [8, 9, 10])
def test_old_opsets_crop_with_standard_operators(opset):
    result = forced(stage(VALID, opset=opset), "winograd", feeds=images(32, 5))
    assert (32, 32, 3, 3) not in weight_shapes(result)
    assert {node.domain for node in result.graph.node} == {""}


def test_the_cpu_target_sums_inside_its_convs():
    assert op_counts(forced(stage(RESIDUAL), "winograd", feeds=images(32), target="cpu"))["FusedConv"]


@pytest.mark.parametrize(
    "between", ["r = Div(b2, c)", "r = Mul(c, rows)", "p = GlobalAveragePool(c) r = Mul(c, p)"]
)
def test_work_that_phases_cannot_do_gets_the_image(between):
    nodes = f"k = Conv(x, w) c = Sigmoid(k) {between} y = Conv(r, v)"
    model = stage(nodes, "11, W", b2=np.float32(2), rows=normal(9, 1))
    assert (32, 32, 3, 3) not in weight_shapes(forced(model, "winograd", feeds=[{"x": normal(1, 32, 11, 6)}]))


def test_a_sum_may_broadcast_where_sizes_are_not_known_to_be_equal():
    model = stage(f"c = {SAME}(x, w) d = Conv(x, v) y = Add(c, d)")
    result = forced(model, "winograd", feeds=[{"x": normal(1, 32, 3, 3)}])
    assert (32, 32, 3, 3) not in weight_shapes(result)


@pytest.mark.parametrize(
    ("geometry", "size", "weights"),
    [
        ("strides=[2, 1]", "16, 8", normal(32, 32, 3, 3)),
        ("dilations=[2, 2]", "16, 8", normal(32, 32, 3, 3)),
        ("group=2", "H, W", normal(64, 16, 3, 3)),
        ("group=1", "5, W", normal(32, 32, 3, 3)),
        ("group=1", "H, W", normal(16, 32, 3, 3)),
        ("group=1", "H, W", normal(32, 32, 4, 3)),
        ("group=1", "H, W", np.full((32, 32, 3, 3), np.inf, np.float32)),
        ('auto_pad="SAME_UPPER", strides=[1, 2]', "H, W", normal(32, 32, 3, 3)),
    ],
)
def test_other_convs_stay(geometry, size, weights):
    assert_untouched(stage(f"y = Conv<{geometry}>(x, w)", size, w=weights), "winograd")


def test_in_a_branch_a_stage_starts_at_an_image_of_that_branch():
    model = parse(
        """(float[N, 32, H, W] x, bool flag) => (float[N, 32, A, B] y) { y = If<
            then_branch = a () => (float[N, 32, A, B] d) { c = Conv(x, w) r = Relu(c) d = Conv(r, v) },
            else_branch = b () => (float[N, 32, A, B] e) { e = Neg(x) }>(flag) }""",
        w=normal(32, 32, 3, 3, seed=0) / 16,
        v=normal(32, 32, 3, 3, seed=1) / 16,
    )
    options, offered = Options(), []
    result, _ = run_with_choices(
        model, select(["winograd"], options), options, lambda choice: offered.append(choice.key) or "4"
    )
    assert offered == ["winograd@d"]
    assert_same_answers(model, result, {"x": normal(1, 32, 9, 7), "flag": np.array(True)})


@needs_blocked_layout
@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize(
    ("nodes", "size", "reorders"),
    [(RESIDUAL, "12, W", 4), (VALID, "H, W", 5), (VALID, "13, 9", 4), (RESIDUAL, "H, W", 9)],
)
def test_a_stage_leaves_the_blocked_layout_only_to_interleave(nodes, size, reorders, target):
    """Four phases leave it each time, and a dynamic height is measured once."""
    loaded = kernels(rewritten_with(stage(nodes, size), ["winograd"], "4", {"target": target}))
    assert loaded["ReorderOutput*"] == reorders
    assert not loaded["Conv"] + loaded["FusedConv"] + loaded["LeakyRelu"]
    assert loaded["Reshape"] == reorders // 4, "the runtime reshapes around sums of unknown sizes"
