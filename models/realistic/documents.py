"""Rendered pages and lines of text, for the OCR models. Their packages read images as BGR."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..feeds import Array, Feed, Rng, scaled
from .english import passage
from .images import IMAGENET_MEAN, IMAGENET_STD, captured, normalized_batch, photograph

LINE_HEIGHT = 48
type Colour = tuple[int, ...]


def ink_and_paper(rng: Rng) -> tuple[Colour, Colour]:
    dark, light = tuple(rng.integers(0, 80, 3).tolist()), tuple(rng.integers(200, 256, 3).tolist())
    return (light, dark) if rng.random() < 0.15 else (dark, light)


def fitting_text(rng: Rng, font: ImageFont.ImageFont | ImageFont.FreeTypeFont, width: float) -> str:
    line, *rest = passage(rng, 2 + int(width / font.getlength("it "))).split()
    for word in rest:
        if font.getlength(f"{line} {word}") > width:
            break
        line += f" {word}"
    return line


def render_page(rng: Rng, side: int) -> Image.Image:
    """Paragraphs in several type sizes, a little askew, and sometimes a picture."""
    ink, paper = ink_and_paper(rng)
    page = Image.new("RGB", (side, side), paper)
    draw = ImageDraw.Draw(page)
    margin = top = int(side * rng.uniform(0.03, 0.1))
    while top < side - margin:
        size, line_count = int(rng.integers(14, 30)), int(rng.integers(2, 7))
        font, pitch, left = ImageFont.load_default(size), int(size * rng.uniform(1.4, 1.9)), margin
        if rng.random() < 0.2:
            picture = photograph(rng, min(pitch * line_count, side // 3))
            page.paste(picture, (left, top))
            left += picture.width + size
        for _ in range(line_count):
            draw.text((left, top), fitting_text(rng, font, side - margin - left), ink, font)
            top += pitch
        top += int(rng.integers(size, 3 * size))
    return page.rotate(rng.normal(0, 1.5), Image.Resampling.BICUBIC, fillcolor=paper)


def render_line(rng: Rng, max_width: int) -> tuple[Image.Image, str]:
    """A line as a detector would crop it, and what it says."""
    ink, paper = ink_and_paper(rng)
    font = ImageFont.load_default(int(rng.integers(28, 39)))
    margin = int(rng.integers(3, 9))
    text = fitting_text(rng, font, max_width - 2 * margin)
    line = Image.new("RGB", (int(font.getlength(text)) + 2 * margin, LINE_HEIGHT), paper)
    middle = LINE_HEIGHT / 2 + rng.uniform(-3, 1)
    bold = int(rng.random() < 0.2)
    ImageDraw.Draw(line).text((margin, middle), text, ink, font, anchor="lm", stroke_width=bold)
    line = line.rotate(rng.normal(0, 0.6), Image.Resampling.BICUBIC, fillcolor=paper)
    return line.resize((min(line.width, max_width), LINE_HEIGHT)), text


def scanned(rng: Rng, image: Image.Image) -> Array:
    return captured(rng, image)[..., ::-1]


def padded_line(rng: Rng, line: Image.Image, width: int) -> Array:
    return np.pad(normalized_batch([scanned(rng, line)]), [(0, 0)] * 3 + [(0, width - line.width)])


def detector_feed(rng: Rng, scale: float, **normalization: tuple[float, ...]) -> Feed:
    return {"x": normalized_batch([scanned(rng, render_page(rng, scaled(640, scale, 32)))], **normalization)}


def recognizer_feed(rng: Rng, scale: float) -> Feed:
    width = scaled(320, scale, 16)
    line, _ = render_line(rng, width)
    return {"x": padded_line(rng, line, width)}


def low_recognizer_feed(rng: Rng, scale: float) -> Feed:
    """For the older recognizers, whose lines are 32 pixels high."""
    width = scaled(320, scale, 16)
    line, _ = render_line(rng, width * LINE_HEIGHT // 32)
    return {"x": padded_line(rng, line.resize((line.width * 32 // LINE_HEIGHT, 32)), width)}


def line_direction_feed(rng: Rng, scale: float) -> Feed:
    """Lines of which half are upside down. The package squeezes long lines to the model's width."""
    width = 192
    batch = []
    for _ in range(scaled(6, scale)):
        line, _ = render_line(rng, int(rng.integers(width, 2 * width)))
        line = line.resize((min(line.width, width), LINE_HEIGHT)).rotate(180 * int(rng.integers(2)))
        batch.append(padded_line(rng, line, width))
    return {"x": np.concatenate(batch)}


def page_orientation_feed(rng: Rng, scale: float) -> Feed:
    """Pages turned by a multiple of 90 degrees, resized to 256 pixels and cropped to the middle 224."""
    pages = (render_page(rng, 512).rotate(90 * int(rng.integers(4))) for _ in range(scaled(1, scale)))
    crops = [
        scanned(rng, page.resize((256, 256), Image.Resampling.LANCZOS))[16:-16, 16:-16] for page in pages
    ]
    return {"x": normalized_batch(crops, IMAGENET_MEAN, IMAGENET_STD)}
