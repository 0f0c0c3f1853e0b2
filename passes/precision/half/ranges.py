"""How large each tensor gets, and whether a half type holds that."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from fuser import (
    LINEAR,
    Calibrator,
    DataType,
    Model,
    Node,
    Range,
    RunError,
    Value,
    constant,
    is_constant,
    is_op,
    name_of,
    operands,
    optional_operand,
    producer,
)

from .signatures import HalfSignature

_HEADROOM = 4
"""Inputs that the samples did not show may give tensors this many times larger."""
_BRIGHTEST_PIXEL = 255
_SQUARING = ("LayerNormalization", "RMSNormalization", "GroupNormalization")


class Ranges:
    """The peak magnitude of each tensor, and the limits of a half type."""

    def __init__(self, half: DataType) -> None:
        self._peaks: dict[str, float] = {}
        limits = ml_dtypes.finfo(half.numpy())  # type: ignore[no-untyped-call]
        self._smallest, self._largest = float(limits.smallest_normal), float(limits.max)

    def observe(self, model: Model, calibrator: Calibrator) -> None:
        """Record each tensor's peak. Raises RunError if the model does not run here."""
        self._peaks = {name: seen.peak for name, seen in calibrator.ranges(model, calibrator.inputs).items()}
        with suppress(RunError):  # a model that fails on them does not take pixels
            pixels = (
                {} if calibrator.has_samples else calibrator.ranges(model, _as_pixels(calibrator.inputs[0]))
            )
            for name, seen in pixels.items():  # no input is larger than these, so they need no headroom
                self._peaks[name] = max(self._peaks[name], seen.peak / _HEADROOM)

    def fits(self, value: Value) -> bool:
        """Whether the value, if it is a constant or filled with one, neither overflows nor vanishes."""
        name, fill = name_of(value), producer(value, "ConstantOfShape")
        numbers = fill.attributes["value"].value.numpy() if fill and fill.attributes else constant(value)
        if numbers is not None and name not in self._peaks:
            seen = Range()
            seen.include(numbers)
            self._peaks[name] = seen.peak
        peak = self._peaks.get(name, 0)
        return peak == 0 or self._smallest <= peak <= self._largest

    def objection(self, node: Node, signature: HalfSignature) -> str:
        """Why the node's numbers do not suit the half type, or nothing."""
        read = [value for index, value in enumerate(node.inputs) if value and index in signature.inputs]
        for value in (*read, *(node.outputs[index] for index in sorted(signature.outputs))):
            fits = self.fits(value)
            peak, largest = self._peaks.get(name_of(value), 0), self._largest / _HEADROOM
            if is_op(node, *_SQUARING) and value is operands(node)[0]:
                largest = self._largest**0.5 / 2  # not every kernel honours `stash_type`
            if is_op(node, *LINEAR) and value is optional_operand(node, 2):
                fits = peak <= self._largest  # a bias may vanish, as long as the output does not
            if not fits or (peak > largest and not is_constant(value)):
                verb = "reaches" if peak > 1 else "never exceeds"
                return f"{name_of(value)} {verb} {peak:.3g}"
        return ""


def _as_pixels(feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The inputs as noise and as a white page, from 0 to 255."""
    images = {
        name: fed
        for name, fed in feeds.items()
        if isinstance(fed, np.ndarray) and fed.ndim > 1 and fed.dtype == np.float32
    }
    rng = np.random.default_rng(0)
    for darkest in (0, _BRIGHTEST_PIXEL) if images else ():
        pixels = {name: rng.uniform(darkest, _BRIGHTEST_PIXEL, fed.shape) for name, fed in images.items()}
        yield {**feeds, **{name: np.asarray(each, np.float32) for name, each in pixels.items()}}
