"""Photographs, camera faults and pixel normalisation."""

from functools import cache

import numpy as np
import skimage.data
from PIL import Image, ImageFilter, ImageOps

from ..feeds import Array, Feed, Rng, scaled
from .english import pick

# Those inside scikit-image's wheel: the others would need a download.
PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel", "rocket")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@cache
def load_photograph(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def photograph(rng: Rng, side: int) -> Image.Image:
    """A square crop of some photograph."""
    whole = load_photograph(pick(rng, PHOTOGRAPHS))
    extent = rng.uniform(0.5, 1) * min(whole.size)
    left, top = (rng.uniform(0, size - extent) for size in whole.size)
    return maybe_mirrored(rng, whole.resize((side, side), box=(left, top, left + extent, top + extent)))


def maybe_mirrored(rng: Rng, image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def pixels(image: Image.Image) -> Array:
    """From 0 to 1."""
    return np.asarray(image, np.float32) / 255


def captured(rng: Rng, image: Image.Image) -> Array:
    """RGB pixels from 0 to 1, with a camera's slight blur and noise."""
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.7))))
    noisy = blurred + rng.uniform(0, 4) * rng.standard_normal(blurred.shape, np.float32)
    return np.asarray(noisy.round().clip(0, 255) / 255, np.float32)


def normalized_batch(
    images: list[Array], mean: tuple[float, ...] = (0.5,), std: tuple[float, ...] = (0.5,)
) -> Array:
    """NCHW; by default from -1 to 1."""
    return np.ascontiguousarray(((np.stack(images) - mean) / std).transpose(0, 3, 1, 2), np.float32)


def unit_batch(image: Image.Image) -> Array:
    """A batch of one, from 0 to 1."""
    return normalized_batch([pixels(image)], (0,), (1,))


def classifier_feed(rng: Rng, scale: float) -> Feed:
    """For ImageNet classifiers that take any size."""
    image = captured(rng, photograph(rng, scaled(224, scale, 32)))
    return {"pixel_values": normalized_batch([image], IMAGENET_MEAN, IMAGENET_STD)}


def vit_feed(rng: Rng, scale: float) -> Feed:
    batch = [captured(rng, photograph(rng, 224)) for _ in range(scaled(1, scale))]
    return {"pixel_values": normalized_batch(batch)}
