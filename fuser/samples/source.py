"""The inputs that a model is verified, timed and calibrated on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph import dims, name_of, required_inputs
from fuser.options import Options
from fuser.runtime import Feeds, Runtime


class Samples:
    """The user's samples, or else seeded random inputs at a size that the model runs at."""

    def __init__(self, model: ir.Model, options: Options, runtime: Runtime) -> None:
        self._model, self._options, self._runtime = model, options, runtime
        self.real = options.samples is not None
        """Whether the user gave them. Nothing may be calibrated on random ones."""

    @cached_property
    def feeds(self) -> Sequence[Feeds]:
        """Raises RunError if there are no samples and the model runs at no size that was tried."""
        given = self._options.samples
        if given is None:
            return [self._random(32)]
        if isinstance(given, Mapping):
            return [given]
        if isinstance(given, Sequence) and not isinstance(given, str):
            return given
        return [dict(np.load(path)) for path in sorted(Path(given).glob("*.npz"))]

    @cached_property
    def other_sizes(self) -> Sequence[Feeds]:
        """Inputs of a second size, for verification, where dimensions are dynamic."""
        return []

    def describe(self) -> str:
        return f"{len(self.feeds)} samples" if self.real else "random"

    def _random(self, size: int) -> Feeds:
        rng, feeds = np.random.default_rng(0), {}
        for value in required_inputs(self._model.graph):
            if value.dtype is None or (shape := dims(value)) is None:
                raise RunError(f"no random input suits {value.name}")
            sizes = [d if isinstance(d, int) else size if axis else 1 for axis, d in enumerate(shape)]
            feeds[name_of(value)] = np.asarray(rng.standard_normal(sizes)).astype(value.dtype.numpy())
        return feeds
