import pytest

from tests.choices import assert_untouched, forced, weight_shapes
from tests.support import normal, parse


def conv(geometry, shape, size="H, W", opset=17, channels=None):
    inputs = f"float[N, {channels or shape[1]}, {size}] x"
    text = f"({inputs}) => (float[N, C, A, B] y) {{ y = Conv<{geometry}>(x, w, b) }}"
    return parse(text, opset, w=normal(*shape), b=normal(shape[0]))


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize(
    ("geometry", "shape"),
    [
        ("pads=[1, 1, 1, 1]", (1, 16, 3, 3)),
        ("pads=[1, 1, 1, 1]", (3, 4, 3, 3)),
        ("pads=[2, 5, 0, 9]", (8, 8, 3, 15)),
        ("pads=[3, 4, 3, 2], strides=[2, 3]", (2, 12, 7, 7)),
        ("pads=[2, 2, 2, 2], dilations=[2, 1]", (1, 1, 3, 5)),
        ('auto_pad="SAME_LOWER"', (4, 32, 4, 6)),
    ],
)
def test_tiles_cover_an_image_of_any_size(geometry, shape, opset):
    sizes = [(2, 1, 1), (1, 2, 3), (1, 4, 8), (2, 5, 7), (1, 9, 16), (1, 19, 35), (0, 4, 4)]
    feeds = [{"x": normal(batch, shape[1], *size)} for batch, *size in sizes]
    result = forced(conv(geometry, shape, opset=opset), "thin-convs", feeds=feeds)
    assert max(outputs for outputs, *_ in weight_shapes(result)) > 8


def test_a_single_row_is_tiled_along_its_length():
    model = conv("strides=[1, 2]", (1, 1, 1, 64), "1, 301")
    assert weight_shapes(forced(model, "thin-convs")) == [(32, 1, 1, 126)]


@pytest.mark.parametrize(
    "model",
    [
        conv("group=1", (16, 8, 3, 3)),
        conv("group=1", (1, 32, 1, 1)),
        conv("group=2", (2, 8, 3, 3), channels=16),
        conv("dilations=[2, 2]", (1, 8, 3, 3)),
        conv("strides=[3, 3]", (1, 8, 3, 3)),
        conv("group=1", (1, 8, 3, 3), "3, 3"),
        conv('auto_pad="SAME_UPPER", strides=[2, 2]', (1, 8, 7, 7)),
    ],
)
def test_convs_stay_where_tiles_save_nothing_or_cannot_be_placed(model):
    assert_untouched(model, "thin-convs")


def test_convs_to_be_quantized_stay():
    assert_untouched(conv("group=1", (1, 8, 3, 3)), "thin-convs", precision="int8")
