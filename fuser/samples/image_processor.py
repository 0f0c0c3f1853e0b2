"""How pictures become a model's input, and what Hugging Face's preprocessor_config.json says of that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuser.errors import InputError
from fuser.samples.stored import reading

type Size = tuple[int, int]
"""Height and width."""

_BILINEAR, _LAST_FILTER = 2, 5  # as Pillow numbers them
_CROP_PCT_BELOW = 384
"""From this size on, ConvNeXt's processor stretches a picture and ignores its `crop_pct`."""
_SQUARE_BEFORE_CROP = ("deit", "beit", "efficientnet", "flava")
"""For these processors a `size` of one number is a square. For others that crop, it is the shorter side."""


@dataclass(frozen=True)
class Geometry:
    """How a picture gets its size."""

    resize: str = "crop"
    """One of `options.RESIZES`."""
    size: Size | None = None
    margin: tuple[float, float] = (1, 1)
    """The picture is resized to this many times the height and width, and the middle is cut out."""
    shortest: int | None = None
    longest: int | None = None
    """Without a size, a picture keeps its proportions, and gets this shorter side or else this longer one."""


@dataclass(frozen=True)
class ImageProcessor:
    """How pictures are resized and normalized. None stands for what the configuration does not say."""

    geometry: Geometry | None = None
    resample: int = _BILINEAR
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    """Both are for pixels from 0 to 1."""
    bgr: bool = False

    @classmethod
    def read(cls, path: Path) -> ImageProcessor:
        with reading(path):
            stored = json.loads(path.read_bytes())
        try:
            config = {key: each for key, each in stored.items() if each is not None}
            resample = range(_LAST_FILTER + 1).index(config.get("resample", _BILINEAR))
            bgr = bool(config.get("do_flip_channel_order") or config.get("do_flip_channels"))
            return cls(_geometry(config), resample, *_normalization(config), bgr)
        except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"{path}: not the settings of an image processor ({error!r})") from error


def _geometry(config: Mapping[str, Any]) -> Geometry | None:
    size = config.get("size") if config.get("do_resize", True) else None
    crop = (
        _size(config["crop_size"]) if config.get("do_center_crop", True) and "crop_size" in config else None
    )
    if size is None:
        return None
    if isinstance(size, int):
        kind = str(config.get("image_processor_type", config.get("feature_extractor_type"))).lower()
        is_side = "crop_pct" in config or "max_size" in config
        if is_side or (crop and not kind.startswith(_SQUARE_BEFORE_CROP)):
            size = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    edges = {key: _side(each) for key, each in size.items() if each} if isinstance(size, Mapping) else {}
    shortest, longest = edges.get("shortest_edge"), edges.get("longest_edge")
    if "max_height" in edges:
        return Geometry("letterbox", (edges["max_height"], edges["max_width"]))
    if shortest and "crop_pct" in config:
        if not crop and shortest >= _CROP_PCT_BELOW:
            return Geometry("stretch", (shortest, shortest))
        return _cropped("crop", _size(int(shortest / config["crop_pct"])), crop or (shortest, shortest))
    if shortest and crop:
        return _cropped("crop", (shortest, shortest), crop)
    if shortest or longest:
        padded = _size(config["pad_size"]) if "pad_size" in config else None
        return Geometry("crop" if shortest else "letterbox", padded, shortest=shortest, longest=longest)
    return _cropped("stretch", _size(size), crop or _size(size))


def _cropped(resize: str, resized: Size, crop: Size) -> Geometry:
    return Geometry(resize, crop, (resized[0] / crop[0], resized[1] / crop[1]))


def _size(given: Any) -> Size:
    if isinstance(given, Mapping):
        given = given["height"], given["width"]
    height, width = (given, given) if isinstance(given, int) else given
    return _side(height), _side(width)


def _side(given: Any) -> int:
    if int(given) < 1:
        raise ValueError(f"a size of {given}")
    return int(given)


def _normalization(config: Mapping[str, Any]) -> tuple[list[float] | None, list[float] | None]:
    """The mean and the deviation for pixels from 0 to 1, if the file tells them."""
    if not config.get("do_normalize", True):
        mean, std = [0.0], [1.0]
    elif "image_mean" in config and "image_std" in config:
        mean, std = (_numbers(config[key]) for key in ("image_mean", "image_std"))
    else:
        return None, None
    white = 255 * float(config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    # EfficientNet's processor may shift the pixels by one, and divide them twice.
    offset, power = bool(config.get("rescale_offset")), 1 + bool(config.get("include_top"))
    if not min(std) * white > 0:
        raise ValueError("image_std and rescale_factor must be above 0")
    return [(each + offset) / white for each in mean], [each**power / white for each in std]


def _numbers(given: Any) -> list[float]:
    return list(map(float, given if isinstance(given, list) else [given]))
