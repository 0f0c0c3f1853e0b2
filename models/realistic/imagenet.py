"""Labelled photographs, one of each ImageNet class, from the folder that FUSER_PHOTOS names."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from ..feeds import Array, Draw, Feed, scaled
from ..sources import FetchError
from .images import IMAGENET_MEAN, IMAGENET_STD, normalized_batch, pixels, unit_batch

CLASSES = range(1000)
REPOSITORY = "EliSchwartz/imagenet-sample-images"


@cache
def photo_files(folder: str | None) -> list[Path]:
    """In the order of their classes."""
    files = sorted(Path(folder).expanduser().glob("*.JPEG")) if folder else []
    if len(files) != len(CLASSES):
        raise FetchError(
            f"set FUSER_PHOTOS to a clone of the GitHub repository {REPOSITORY} (commit bc69043), "
            f"which has {len(CLASSES)} .JPEG files" + (f"; {folder} has {len(files)}" if folder else "")
        )
    return files


def load_photo(label: int) -> Image.Image:
    with Image.open(photo_files(os.environ.get("FUSER_PHOTOS"))[label]) as photo:
        return photo.convert("RGB")


def photo(draw: Draw) -> Image.Image:
    return load_photo(*draw.take(CLASSES, 1))


def labels(draw: Draw, scale: float) -> list[int]:
    return draw.take(CLASSES, scaled(1, scale))


def centre_crop(image: Image.Image, side: int, fraction: float = 1) -> Image.Image:
    """Resized until `side` is `fraction` of the shorter side, and cropped, as torchvision does."""
    width, height = (int(side / fraction) * size // min(image.size) for size in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    return image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))


def classifier_feed(
    draw: Draw,
    scale: float,
    *,
    side: int = 224,
    crop: float = 0.875,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> Feed:
    batch = [pixels(centre_crop(load_photo(label), side, crop)) for label in labels(draw, scale)]
    return {"pixel_values": normalized_batch(batch, mean, std)}


def tile(draw: Draw, side: int) -> Array:
    """A part of a photograph, as NCHW from 0 to 1. It is enlarged only if the photograph is too small."""
    whole = photo(draw)
    extent = min(side, *whole.size)
    left, top = (int(draw.integers(size - extent + 1)) for size in whole.size)
    part = whole.crop((left, top, left + extent, top + extent)).resize((side, side))
    return unit_batch(part)


def waifu2x_feed(draw: Draw, scale: float, *, name: str = "input", margin: int = 7) -> Feed:
    """A BGR tile with the margin that the unpadded convolutions consume."""
    return {name: tile(draw, scaled(128, scale, 4) + 2 * margin)[:, ::-1].copy()}


def caffe_feed(draw: Draw, scale: float) -> Feed:
    """Channels last: BGR from 0 to 255, less ImageNet's mean."""
    squares = (
        load_photo(label).resize((256, 256), Image.Resampling.BILINEAR) for label in labels(draw, scale)
    )
    crops = np.array([np.asarray(square)[16:-16, 16:-16, ::-1] for square in squares], np.float32)
    return {"input:0": crops - np.array([104, 117, 123], np.float32)}
