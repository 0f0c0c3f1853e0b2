"""Pictures in which detectors and readers find something: people, pages and captchas."""

from functools import cache
from string import ascii_letters, digits

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..feeds import Draw, Feed, Rng, scaled
from ..sources import GitFile
from .documents import ink_and_paper, render_page
from .english import pick
from .imagenet import CLASSES, load_photo, photo
from .images import IMAGENET_MEAN, IMAGENET_STD, maybe_mirrored, normalized_batch, pixels, unit_batch
from .originals import outputs

FACE_DETECTOR = GitFile(
    "https://github.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB",
    "dffdddda9794a50607cba8f318507a28c1c27cab",
    file="models/onnx/version-RFB-320.onnx",
    sha256="34cd7e60aeff28744c657de7a3dc64e872d506741de66987f3426f2b79f88017",
)
GREY = (114, 114, 114)
SYMBOLS = ascii_letters + digits


def face_detector_input(image: Image.Image) -> Feed:
    return {"input": normalized_batch([np.asarray(image.resize((320, 240)), np.float32)], (127,), (128,))}


@cache
def shows_a_face(label: int) -> bool:
    return bool(outputs(FACE_DETECTOR, face_detector_input(load_photo(label)))["scores"][..., 1].max() > 0.99)


def people(draw: Draw) -> Image.Image:
    """Most of a photograph in which the original face detector finds a face."""
    while not shows_a_face(label := pick(draw, draw.share(CLASSES))):
        pass
    whole = load_photo(label)
    borders = draw.uniform(0, 0.08, 4) * (whole.size * 2)
    return maybe_mirrored(draw, ImageOps.crop(whole, tuple(borders.astype(int).tolist())))


def face_detector_feed(draw: Draw, scale: float) -> Feed:
    return face_detector_input(people(draw))


def yolo_people_feed(draw: Draw, scale: float) -> Feed:
    """BGR: the package swaps the channels of what OpenCV read twice."""
    square = ImageOps.pad(people(draw), (scaled(320, scale, 32),) * 2, centering=(0, 0))
    return {"images": unit_batch(square)[:, ::-1].copy()}


def portrait_page(rng: Rng) -> Image.Image:
    return render_page(rng, 900).resize((900, 1184))


def yolo_page_feed(rng: Rng, scale: float) -> Feed:
    return {"images": unit_batch(ImageOps.pad(portrait_page(rng), (1024, 1024), color=GREY))}


def picodet_page_feed(rng: Rng, scale: float) -> Feed:
    page = pixels(portrait_page(rng).resize((608, 800)))[..., ::-1]
    return {"image": normalized_batch([page], IMAGENET_MEAN, IMAGENET_STD)}


def stamp(rng: Rng, image: Image.Image, corner: tuple[int, int], size: int, ink: tuple[int, ...]) -> None:
    """Draws a tilted letter or digit in a square of `size`."""
    mask = Image.new("L", (size, size))
    font = ImageFont.load_default(size * 0.8)
    ImageDraw.Draw(mask).text(
        (size / 2, size / 2), pick(rng, SYMBOLS), 255, font, "mm", stroke_width=size // 32
    )
    image.paste(ink, corner, mask.rotate(rng.normal(0, 12), Image.Resampling.BICUBIC))


def click_captcha_feed(draw: Draw, scale: float) -> Feed:
    """Characters scattered over a photograph, as BGR from 0 to 255."""
    scene = ImageOps.fit(photo(draw), (416, 416))
    for cell in draw.permutation(16)[: draw.integers(3, 7)].tolist():
        left, top = (104 * place + int(draw.integers(30)) for place in divmod(cell, 4))
        stamp(draw, scene, (left, top), int(draw.integers(56, 74)), tuple(draw.integers(0, 256, 3).tolist()))
    return {"images": 255 * unit_batch(scene)[:, ::-1].copy()}


def text_captcha_feed(rng: Rng, scale: float) -> Feed:
    (ink, paper), length = ink_and_paper(rng), scaled(5, scale)
    strip = Image.new("RGB", (32 * (length + 1), 64), paper)
    for position in range(length):
        stamp(rng, strip, (8 + 32 * position, int(rng.integers(2, 14))), 48, ink)
    ImageDraw.Draw(strip).line([(x, int(rng.integers(64))) for x in (0, strip.width)], ink)
    return {"input1": pixels(strip.convert("L"))[None, None]}
