"""Faces from scikit-image's subset of Labeled Faces in the Wild, for MTCNN."""

from functools import cache

import numpy as np
import skimage.data
from PIL import Image, ImageOps

from ..feeds import Array, Feed, Rng, scaled
from .english import pick
from .images import captured, maybe_mirrored, photograph

FACE_COUNT = 100  # The rest of the subset is background.
CROWD_CELL = 32


@cache
def grey_faces() -> list[Image.Image]:
    faces = skimage.data.lfw_subset()[:FACE_COUNT]  # type: ignore[no-untyped-call, unused-ignore]
    return [Image.fromarray((face * 255).astype(np.uint8)) for face in faces]


def face(rng: Rng, side: int) -> Image.Image:
    highlight = tuple((np.array([255, 215, 190]) * rng.uniform(0.8, 1)).astype(int).tolist())
    tinted = ImageOps.colorize(pick(rng, grey_faces()), "black", highlight)
    return maybe_mirrored(rng, tinted.resize((side, side)))


def mtcnn_batch(rng: Rng, images: list[Image.Image]) -> Array:
    """Channels last, with width before height."""
    pixels = np.stack([captured(rng, image) for image in images]) * 255
    return np.ascontiguousarray(((pixels - 127.5) / 128).transpose(0, 2, 1, 3), np.float32)


def candidate(rng: Rng) -> Image.Image:
    """A box that the earlier stages proposed: a roughly centred face, or a false alarm."""
    box = photograph(rng, 48)
    if rng.random() < 0.6:
        side = int(rng.integers(40, 49))
        picture = face(rng, side)
        left, top = rng.integers(0, 49 - side, 2).tolist()
        box.paste(picture, (left, top))
    return box


def candidates_feed(rng: Rng, scale: float) -> Feed:
    return {"input_3": mtcnn_batch(rng, [candidate(rng) for _ in range(scaled(16, scale))])}


def crowd_feed(rng: Rng, scale: float) -> Feed:
    """One level of the image pyramid, with faces near the 12 pixels that the proposal network looks for."""
    side = scaled(384, scale, CROWD_CELL)
    scene = photograph(rng, side)
    corners = np.indices((side // CROWD_CELL,) * 2).reshape(2, -1).T * CROWD_CELL
    for corner in rng.permutation(corners)[: 1 + int(len(corners) * rng.uniform(0.1, 0.4))]:
        left, top = (corner + rng.integers(0, CROWD_CELL // 2, 2)).tolist()
        scene.paste(face(rng, int(rng.integers(11, 16))), (left, top))
    return {"input_1": mtcnn_batch(rng, [scene])}
