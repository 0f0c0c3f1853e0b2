"""Samples from picture files."""

import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
from PIL import Image, ImageOps, UnidentifiedImageError

from fuser.errors import InputError
from fuser.graph.queries import Array, dims, name_of, required_inputs
from fuser.limits import SAMPLE_BYTES
from fuser.options import Options
from fuser.samples.fitting import spelled
from fuser.samples.image_processor import Geometry, ImageProcessor, Size
from fuser.samples.selection import batch_label, batches, beside, picked, regular, share
from fuser.samples.sizes import Layout
from fuser.samples.stored import Dataset, Spool, Stored

PICTURE_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".png", ".apng"), "PNG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".ppm", ".pgm", ".pbm", ".pnm"), "PPM"),
    **{".bmp": "BMP", ".gif": "GIF", ".webp": "WEBP", ".avif": "AVIF", ".jp2": "JPEG2000", ".tga": "TGA"},
}
"""The formats that are read, by suffix. Pillow's others hold documents or data, or start other programs."""

_THREADS = 4
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LETTERBOX_GREY = "#727272"  # 114, as YOLO has it
_DRAFT_FACTOR = 2
"""A JPEG is decoded at no less than this many times the size that is needed."""
_USUAL_NORMALIZATIONS = (
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 (ImageNet), --mean 0.5 --std 0.5 (-1 to 1), "
    "--mean 0 --std 1 (0 to 1) or --mean 0 --std 1/255 (0 to 255)"
)


@dataclass(frozen=True)
class _PictureInput:
    """The input that takes pictures."""

    value: ir.Value
    axes: str
    """Such as NCHW."""
    sizes: dict[str, int]
    """By axis, those that the model or --shape fixes."""

    @classmethod
    def of(cls, model: ir.Model, options: Options) -> _PictureInput:
        inputs = required_inputs(model.graph)
        if len(inputs) != 1 or inputs[0].dtype is None:
            names = ", ".join(repr(value.name) for value in inputs) or "none"
            raise InputError(f"pictures feed one input, and the model has {names}; use --preprocess")
        value, name = inputs[0], name_of(inputs[0])
        shape = options.shape.get(name, dims(value) or ("?",) * 4)
        if not (axes := _axes(shape)) or 0 in shape or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"the input {name!r} of {spelled(shape)} does not look like a picture; use --preprocess"
            )
        sizes = {axis: size for axis, size in zip(axes, shape, strict=True) if isinstance(size, int)}
        if "C" not in sizes:  # the first layer's weights may tell
            guess = next(Layout(inputs, {}).first_shapes())[1][name]
            sizes["C"] = 1 if "C" not in axes or guess[1] == 1 else 3
        return cls(value, axes, sizes)

    def arranged(self, pixels: Array) -> Array:
        """Transpose a batch from NHWC to the input's own layout."""
        kept = [axis for axis in "NHWC" if axis in self.axes]
        squeezed = pixels.squeeze(tuple(at for at, axis in enumerate("NHWC") if axis not in kept))
        return np.ascontiguousarray(squeezed.transpose([kept.index(axis) for axis in self.axes]))


def _axes(shape: Sequence[int | str]) -> str:
    """The layout that the shape suggests, if any."""
    if len(shape) == 4:
        if shape[1] not in _MODES and shape[3] in _MODES:
            return "NHWC"
        return "NCHW" if shape[1] in _MODES or isinstance(shape[1], str) else ""
    if len(shape) == 3:
        return "HWC" if shape[2] in _MODES else "CHW" if shape[0] == 3 else "NHW"
    return "HW" if len(shape) == 2 and all(isinstance(size, int) and size > 1 for size in shape) else ""


def from_pictures(files: Sequence[str], most: int, model: ir.Model, options: Options) -> Dataset:
    target = _PictureInput.of(model, options)
    config = beside(model, "preprocessor_config.json")
    processor = _with_options(ImageProcessor.read(config) if config else ImageProcessor(), options, target)
    geometry = _settled(processor.geometry, options, target)
    paths, spool = list(map(regular, picked(files, most))), Spool()
    formats = sorted(set(PICTURE_FORMATS.values()) & set(Image.registered_extensions().values()))

    def park(path: Path) -> Callable[[], Array]:
        return spool.park(_pixels(path, formats, geometry, processor.resample, target))

    # Pillow warns of odd EXIF tags and of large pictures.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as pool:
        parked = dict(zip(paths, pool.map(park, paths), strict=True))
    samples = []
    for batch in batches(paths, target.sizes.get("N", 1), full=True):
        read = partial(_feed, [parked[path] for path in batch], processor, target)
        samples.append(Stored(batch_label(batch[0], len(batch)), read, read, list(dict.fromkeys(batch))))
    steps = [f"{geometry.resize} to {spelled(geometry.size)}" if geometry.size else "in proportion"]
    steps += ["BGR"] * processor.bgr
    if processor.mean is not None and processor.std is not None:
        steps += [f"mean {_listed(processor.mean)}", f"std {_listed(processor.std)}"]
    description = f"{share(len(paths), len(files), 'picture')} ({'; '.join(steps)})"
    return Dataset(samples, description, [config] if config else [])


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{each:.4g}" for each in (numbers if len(set(numbers)) > 1 else numbers[:1]))


def _with_options(processor: ImageProcessor, options: Options, target: _PictureInput) -> ImageProcessor:
    name, dtype, channels = target.value.name, target.value.dtype, target.sizes["C"]
    assert dtype is not None
    processor = replace(processor, bgr=(processor.bgr or options.bgr) and channels > 1)
    if not dtype.is_floating_point():
        options.refuse(["mean", "std"], f"does not apply: {name!r} takes whole pixels, from 0 to 255")
        if dtype == ir.DataType.BOOL or dtype.max < 255:
            raise InputError(f"pixels from 0 to 255 do not fit the type of {name!r}; use --preprocess")
        return replace(processor, mean=None, std=None)
    mean, std = options.mean or processor.mean, options.std or processor.std
    if mean is None or std is None:
        raise InputError(
            f"{name!r} takes floats, and no preprocessor_config.json beside the model says how its pictures "
            f"are normalized. Give --mean and --std as in training, such as {_USUAL_NORMALIZATIONS}"
        )
    mean, std = (each[:1] if len(set(each)) == 1 else each for each in (mean, std))
    if not {len(mean), len(std)} <= {1, channels}:
        wanted = "one number" if channels == 1 else f"one number or {channels}"
        raise InputError(f"--mean and --std need {wanted} each, for the channels of {name!r}")
    return replace(processor, mean=mean, std=std)


def _settled(configured: Geometry | None, options: Options, target: _PictureInput) -> Geometry:
    """The configured geometry, overridden by the sizes that the model fixes and by the options."""
    geometry, (height, width) = configured or Geometry(), map(target.sizes.get, "HW")
    if height and width:
        geometry = replace(geometry, size=(height, width))
    elif height or width:
        geometry = Geometry()
    elif configured is None:
        example = "x".join(str(target.sizes.get(axis, 1 if axis == "N" else 224)) for axis in target.axes)
        raise InputError(
            f"{target.value.name!r} takes pictures of any size. Give the one that you use, "
            f"as in --shape {target.value.name}={example}"
        )
    if geometry.size is None and (options.resize or target.sizes.get("N", 1) > 1):
        raise InputError(f"pictures of one size are needed here, so give --shape for {target.value.name!r}")
    return Geometry(options.resize, geometry.size) if options.resize else geometry


def _feed(
    batch: Sequence[Callable[[], Array]], processor: ImageProcessor, target: _PictureInput
) -> dict[str, Array]:
    pixels = np.stack([read() for read in batch])
    if processor.bgr:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]
    pixels = target.arranged(pixels)
    if processor.mean is None or processor.std is None:
        return {name_of(target.value): pixels}
    along_channels = [-1 if axis == "C" else 1 for axis in target.axes]
    mean, std = (np.array(n, np.float32).reshape(along_channels) for n in (processor.mean, processor.std))
    return {name_of(target.value): (pixels / np.float32(255) - mean) / std}


def _pixels(
    path: Path, formats: list[str], geometry: Geometry, resample: int, target: _PictureInput
) -> Array:
    """One picture as bytes in HWC, upright and at its size."""
    try:
        with Image.open(path, formats=formats) as file:
            stored = file.height, file.width
            side = max(max(_final_size(each, geometry, target)) for each in (stored, stored[::-1]))
            file.draft(None, (math.ceil(side * max(geometry.margin)) * _DRAFT_FACTOR,) * 2)
            _turn_upright(file)
            image = _in_mode(file, _MODES[target.sizes["C"]])
        size = _final_size((image.height, image.width), geometry, target)
        if math.prod(size) * len(image.mode) * 4 > SAMPLE_BYTES:
            raise ValueError(f"at {spelled(size)} it is past the limit of {SAMPLE_BYTES:,} bytes")
        return np.atleast_3d(np.asarray(_resized(image, size, geometry, resample)))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the picture is too large ({error})") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: the file is damaged, or not a picture in a common format") from error
    except Exception as error:  # Pillow's decoders raise every kind
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"{path}: the picture cannot be read ({reason})") from error


def _turn_upright(image: Image.Image) -> None:
    image.load()
    image.getexif()  # it keeps the tags that it has read
    image.info.pop("exif", None)  # or Pillow would write them back, and fail on one of an odd type
    ImageOps.exif_transpose(image, in_place=True)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert to a mode of 8 bits per channel, on white where the picture is transparent."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        numbers, white = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
        if not 0 <= numbers.min() <= numbers.max() <= white:
            raise ValueError(f"its values are not from 0 to {white}; --preprocess can scale them")
        image = Image.fromarray(np.rint(numbers * np.float32(255 / white)).astype(np.uint8))
    elif image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _final_size(size: Size, geometry: Geometry, target: _PictureInput) -> Size:
    if geometry.size:
        return geometry.size
    limits = [*zip(map(target.sizes.get, "HW"), size, strict=True)]
    limits += [(geometry.shortest, min(size)), (geometry.longest, max(size))]
    return _scaled(size, min(wanted / side for wanted, side in limits if wanted))


def _scaled(size: Size, factor: float) -> Size:
    """Scale a size and round it down, as transformers and torchvision do."""
    height, width = (max(1, int(side * factor + 1e-6)) for side in size)
    return height, width


def _resized(image: Image.Image, size: Size, geometry: Geometry, resample: int) -> Image.Image:
    own = image.height, image.width
    frame = round(size[0] * geometry.margin[0]), round(size[1] * geometry.margin[1])
    if geometry.size and geometry.resize != "stretch":
        fit = max if geometry.resize == "crop" else min
        frame = _scaled(own, fit(frame[0] / own[0], frame[1] / own[1]))
    top, left = ((outer - inner) // 2 for outer, inner in zip(frame, size, strict=True))
    if min(top, left) < 0:
        canvas = Image.new(image.mode, size[::-1], _LETTERBOX_GREY)
        canvas.paste(image.resize(frame[::-1], resample), (-left, -top))
        return canvas
    # Only the part that is kept is resized, since the whole of a long strip would be huge.
    down, across = own[0] / frame[0], own[1] / frame[1]
    right, bottom = min((left + size[1]) * across, own[1]), min((top + size[0]) * down, own[0])
    return image.resize(size[::-1], resample, box=(left * across, top * down, right, bottom))
