import io
import json
import struct
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image

from fuser import InputError, files
from fuser.options import parse_options
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.support import parse

pytestmark = pytest.mark.usefixtures("command")  # for its empty folder

RAW = {"mean": 0, "std": "1/255"}
RED, GREEN, BLUE, ORANGE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (200, 100, 50)


def save(name, image, **settings):
    (path := Path("photos", name)).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **settings)
    return path


def plain(colour=ORANGE, mode="RGB", size=(20, 10)):
    return Image.new(mode, size, colour)


def stripes():
    """Red, green and blue squares, from left to right."""
    return Image.fromarray(np.array([[RED, GREEN, BLUE]], np.uint8).repeat(24, 0).repeat(24, 1))


def samples(declared, given="photos", config=None, **options):
    onnx.save(parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"), "model.onnx")
    if config is not None:
        Path("preprocessor_config.json").write_text(json.dumps(config))
    return Samples(files.load("model.onnx"), parse_options({"samples": given, **options}), Runtime(threads=1))


def fed(declared, **options):
    (feeds,) = samples(declared, **options).feeds
    return feeds["x"]


def pixels(size=12, **options):
    return fed(f"uint8[{size}, {size}, 3]", **options)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        *((f"a.{kind}", plain(), ORANGE) for kind in ("JPEG", "Jpg", "png", "bmp", "tiff", "webp", "ppm")),
        ("a.gif", plain(), ORANGE),
        ("a.png", plain().quantize(), ORANGE),
        ("a.jpg", plain().convert("CMYK"), ORANGE),
        ("a.png", plain(90, "L"), (90,) * 3),
        ("a.png", plain(1, "1"), (255,) * 3),
        ("a.png", plain(90 * 257, "I;16"), (90,) * 3),
        ("a.tif", plain(0.2, "F"), (51,) * 3),
        ("a.png", plain((0, 0, 0, 0), "RGBA"), (255,) * 3),
        ("a.png", plain(size=(1, 5000)), ORANGE),
        ("a.jpg", plain(size=(2000, 1500)), ORANGE),
    ],
    ids=lambda each: each if isinstance(each, str) else getattr(each, "mode", ""),
)
def test_any_format_mode_size_and_letter_case(name, image, colour):
    save(name, image)
    np.testing.assert_allclose(pixels(), np.broadcast_to(colour, (12, 12, 3)), atol=3)


def test_a_picture_is_known_by_its_content():
    save("a.jpg", plain(), format="PNG")
    assert pixels()[0, 0].tolist() == list(ORANGE)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_picture_is_turned_upright(name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(name, stripes().transpose(Image.Transpose.ROTATE_90), exif=exif)
    np.testing.assert_allclose(pixels(resize="stretch")[6, [1, 6, 10]], [RED, GREEN, BLUE], atol=12)


def test_an_odd_exif_tag_does_not_keep_a_picture_from_turning():
    orientation, resolution_as_text = (
        struct.pack("<HHII", 274, 3, 1, 6),
        struct.pack("<HHI4s", 282, 2, 3, b"72"),
    )
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    save("a.jpg", stripes().transpose(Image.Transpose.ROTATE_90), exif=exif)
    np.testing.assert_allclose(pixels(resize="stretch")[6, [1, 6, 10]], [RED, GREEN, BLUE], atol=12)


@pytest.mark.parametrize(
    ("resize", "corner", "middle_row"),
    [
        (None, GREEN, [GREEN] * 3),
        ("stretch", RED, [RED, GREEN, BLUE]),
        ("letterbox", (114,) * 3, [RED, GREEN, BLUE]),
    ],
)
def test_each_way_to_resize(resize, corner, middle_row):
    save("a.png", stripes())
    found = pixels(resize=resize)
    np.testing.assert_array_equal([found[1, 1], *found[6, [1, 6, 10]]], [corner, *middle_row])


@pytest.mark.parametrize(
    ("declared", "shape", "channel_axis"),
    [
        ("float[N, 3, 8, 6]", (1, 3, 8, 6), 1),
        ("float[N, 8, 6, 3]", (1, 8, 6, 3), 3),
        ("float16[3, 8, 6]", (3, 8, 6), 0),
        ("float[2, 3, 8, 6]", (2, 3, 8, 6), 1),
        ("float[N, 3, 5, W]", (1, 3, 5, 10), 1),
    ],
)
def test_the_model_gives_the_size_and_the_layout(declared, shape, channel_axis):
    save("a.png", plain())
    found = fed(declared, **RAW)
    assert found.shape == shape
    np.testing.assert_allclose(np.moveaxis(found, channel_axis, -1).reshape(-1, 3).mean(0), ORANGE, rtol=0.02)


def test_a_batch_is_filled_with_pictures_that_are_decoded_once(monkeypatch):
    for number in range(2):
        save(f"{number}.png", plain((number, 0, 0)))
    monkeypatch.setattr(Image, "open", opener := Mock(wraps=Image.open))
    assert fed("uint8[5, 4, 4, 3]")[:, 0, 0, 0].tolist() == [0, 1, 0, 1, 0] and opener.call_count == 2


def test_options_for_pictures_pass_over_an_array_that_fits():
    save("a.png", plain())
    np.save("photos/mean.npy", np.zeros((4, 4, 3), np.float32))
    assert samples("float[4, 4, 3]").describe() == "1 sample"
    assert samples("float[4, 4, 3]", **RAW).describe().startswith("1 picture")


def test_one_channel_is_grey():
    save("a.png", plain())
    assert fed("uint8[N, 1, 2, 2]").tolist() == [[[[124] * 2] * 2]]


def test_mean_and_std_go_by_the_inputs_channels():
    save("a.png", plain((255, 0, 51)))
    options = {"mean": "0.1,0.5,0", "std": (1, 0.25, 2), "shape": "x=1x3x1x1"}
    np.testing.assert_allclose(fed("float[N, 3, H, W]", **options).ravel(), [0.9, -2, 0.1], rtol=1e-6)
    np.testing.assert_allclose(fed("float[N, 3, H, W]", bgr=True, **options).ravel(), [0.1, -2, 0.5], 1e-6)


@pytest.mark.parametrize(
    ("config", "shape", "corner"),
    [
        ({"size": {"height": 8, "width": 12}}, (8, 12), RED),
        ({"size": 12}, (12, 12), RED),
        ({"size": {"shortest_edge": 16}, "crop_size": {"height": 8, "width": 8}}, (8, 8), GREEN),
        ({"size": 16, "crop_size": 8}, (8, 8), GREEN),
        ({"size": {"shortest_edge": 8}, "crop_pct": 0.5}, (8, 8), GREEN),
        ({"size": {"shortest_edge": 8, "longest_edge": 12}}, (4, 12), RED),
        ({"size": 12, "do_flip_channel_order": True}, (12, 12), BLUE),
    ],
)
def test_the_preprocessor_config_gives_the_defaults(config, shape, corner):
    save("a.png", stripes())
    found = fed("float[N, 3, H, W]", config=config | {"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    assert found.shape[2:] == shape
    np.testing.assert_allclose(found[0, :, 0, 0], (np.array(corner) / 255 - 0.5) / 0.25, atol=1e-6)


def test_options_win_over_the_config():
    save("a.png", stripes())
    config = {"size": 20, "image_mean": 0.5, "image_std": 0.5}
    found = fed("float[N, 3, H, W]", config=config, shape="x=1x3x8x8", resize="crop", **RAW)
    assert found.shape == (1, 3, 8, 8)
    np.testing.assert_allclose(found[0, :, 4, 1], GREEN, atol=1e-3)


def test_a_config_that_does_not_rescale():
    save("a.png", plain())
    config = {"do_rescale": False, "image_mean": [100, 100, 100], "image_std": [50, 50, 50]}
    np.testing.assert_allclose(fed("float[1, 3, 1, 1]", config=config).ravel(), [2, 0, -1], atol=1e-5)


def test_folders_are_searched_and_strays_ignored():
    for number, name in enumerate(["a.png", "cats/b.png", "dogs/old/c.png", ".hidden/d.png", "._a.png"]):
        save(name, plain((number, 0, 0)))
    for name in ("labels.txt", "Thumbs.db", "index.json", "cats/b.xml"):
        Path("photos", name).write_text("stray")
    np.save("photos/labels.npy", np.arange(3))
    found = samples("uint8[4, 4, 3]")
    assert [feeds["x"][0, 0, 0] for feeds in found.feeds] == [0, 1, 2]
    assert samples("uint8[4, 4, 3]", max_samples=2).describe() == "2 of 3 pictures (crop to 4x4)"
    assert samples("uint8[4, 4, 3]", "photos/a.png").describe() == "1 picture (crop to 4x4)"


def test_linked_folders_are_searched_once():
    save("cats/a.png", plain())
    Path("photos/cats/circle").symlink_to("..")
    Path("chosen").mkdir()
    for name in ("first", "again"):
        Path("chosen", name).symlink_to("../photos/cats")
    assert samples("uint8[4, 4, 3]", "chosen").describe().startswith("1 picture")


def test_a_picture_of_a_licence_is_no_stray():
    for name in ("license/a.png", "licence.001.png"):
        save(name, plain())
    assert samples("uint8[4, 4, 3]").describe().startswith("2 pictures")


@pytest.mark.parametrize(
    ("given", "message"),
    [("photos", r"only \.heic files"), ("photos/a.HEIC", r"a\.HEIC: not a .*--preprocess")],
)
def test_a_format_that_is_not_read_is_named(given, message):
    save("a.HEIC", plain(), format="PNG")
    with pytest.raises(InputError, match=message):
        samples("float[4, 4, 3]", given, **RAW)


def test_compare_names_the_picture_that_differs(command):
    for name, colour in {"a.png": BLUE, "b.png": RED}.items():
        save(name, plain(colour))
    for name, red in {"a.onnx": 1.0, "b.onnx": 2.0}.items():
        onnx.save(parse("(float[4,4,3] x) => (float[4,4,3] y) { y = Mul(x, w) }", w=[red, 1, 1]), name)
    outcome = command(
        "compare", "a.onnx", "b.onnx", "--samples", "photos", "--mean=0", "--std=1", "--no-time"
    )
    assert outcome.code == 1 and "Sample 1 is photos/b.png." in outcome.out


def encoded(kind):
    Image.effect_noise((64, 64), 50).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", encoded("JPEG")[:900], encoded("PNG")[:900], encoded("EPS"), b"P5 99999 99999 255 "],
    ids=["empty", "text", "cut JPEG", "cut PNG", "PostScript", "huge"],
)
def test_a_damaged_picture_is_named(content):
    save("a.jpg", plain())
    Path("photos/b.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"^photos/b\.jpg: "):
        samples("uint8[4, 4, 3]")


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        ("float[1, 3, 4, 4]", {}, r"Give --mean and --std.*0\.485"),
        ("float[1, 3, 4, 4]", {"mean": 0.5}, "Give --mean and --std"),
        ("float[1, 3, 4, 4]", {"config": {"size": 4}}, "Give --mean and --std"),
        ("float[1, 3, 4, 4]", {"config": {"size": "big"}}, r"preprocessor_config\.json: not the settings"),
        ("float[1, 3, 4, 4]", {"mean": "0,1", "std": 1}, "one number or 3"),
        ("float[1, 3, 4, 4]", {"mean": 127.5, "std": 1}, r"write 127\.5/255"),
        ("float[1, 3, 4, 4]", {"mean": "a", "std": 1}, "--mean takes one number"),
        ("float[1, 3, 4, 4]", {"mean": 0, "std": 0}, "--std must be above 0"),
        ("float[1, 3, 4, 4]", {"resize": "strech"}, "did you mean 'stretch'"),
        ("float[1, 3, 4, 4]", {"given": None, "bgr": True}, "--bgr needs --samples"),
        ("float[1, 3, 4, 4]", {"given": {"x": np.zeros((3, 4, 4))}, **RAW}, "does not apply to arrays"),
        ("uint8[1, 3, 4, 4]", RAW, "--mean does not apply"),
        ("float[N, 3, H, W]", RAW, "--shape x=1x3x224x224"),
        ("float[N, 10]", RAW, "does not look like a picture"),
    ],
)
def test_nothing_is_guessed_and_bad_options_are_named(declared, options, message):
    save("a.png", plain())
    with pytest.raises(InputError, match=message):
        samples(declared, **options)


@pytest.mark.parametrize(
    "arguments", [("optimize", "out.onnx"), ("compare", "model.onnx", "--no-time"), ("profile",)]
)
def test_each_command_takes_pictures(command, arguments):
    save("a.png", stripes())
    onnx.save(parse("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Tanh(x) }"), "model.onnx")
    options = [
        "--samples",
        "photos",
        "--mean",
        "0.1,0.2,0.3",
        "--std",
        "0.5",
        "--bgr",
        "--resize",
        "letterbox",
    ]
    outcome = command(arguments[0], "model.onnx", *arguments[1:], *options)
    assert outcome.code == 0 and "1 picture (letterbox to 8x8; BGR; mean 0.1,0.2,0.3; std 0.5)" in outcome.out
