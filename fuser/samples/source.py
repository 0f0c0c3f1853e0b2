"""The inputs that a model is verified, timed and calibrated on."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any, overload

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError, RunError, RunTimeout
from fuser.files.load import lists_every_weight
from fuser.graph.queries import (
    dims,
    is_op,
    name_of,
    overridable_inputs,
    required_inputs,
    stored_tensors,
    walk,
)
from fuser.graph.roles import caches
from fuser.limits import RUN_SECONDS, SAMPLE_BYTES
from fuser.options import Options
from fuser.runtime import Feeds, Runtime, Session
from fuser.samples import given, stored
from fuser.samples.fitting import Shape, checked_shapes, fit, fits, spelled
from fuser.samples.noise import Noise
from fuser.samples.selection import ENOUGH, Amounts
from fuser.samples.sizes import AxisSizes, Layout
from fuser.samples.variations import (
    cropped_to_a_third,
    flipped_flags,
    louder,
    other_modes,
    overridden_defaults,
    resized,
    tied_axes,
    with_compared_numbers,
)

type Guess = tuple[AxisSizes, dict[str, Shape]]

_FAR_SIZES = (2, 8)
"""By what factor an axis must differ, for a second and for a third input to be timed."""
_MOST_UNTIED, _MOST_ATTEMPTS, _MOST_FURTHER = 8, 64, 16
_LOOP_SECONDS, _BYTES_PER_SECOND, _MOST_TIMEOUTS = 5.0, 10**7, 2


class Sample(dict[str, Any]):
    """Feeds that the user gave. If the original fails on them, `label` says whose fault that is."""

    label: str

    @staticmethod
    def blamed(feeds: Feeds, error: RunError) -> Exception:
        """The error to raise where the original fails on these feeds."""
        if isinstance(feeds, Sample):
            return InputError(f"{feeds.label}: the model fails on this sample: {error}")
        return error


class _LazyFeeds(Sequence[Feeds]):
    """Reads a sample each time that it is asked for, so that memory does not grow with their number."""

    def __init__(self, readers: Sequence[Callable[[], Feeds]]) -> None:
        self._readers = readers

    def __len__(self) -> int:
        return len(self._readers)

    @overload
    def __getitem__(self, index: int) -> Feeds: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Feeds]: ...
    def __getitem__(self, index: int | slice) -> Feeds | Sequence[Feeds]:
        return _LazyFeeds(self._readers[index]) if isinstance(index, slice) else self._readers[index]()


def _read(source: stored.Stored, inputs: Sequence[ir.Value]) -> Sample:
    sample = Sample(fit(source.label, source.read(), inputs))
    sample.label = source.label
    return sample


class Samples:
    """The user's samples, or else seeded random inputs at a size that the model runs at.

    Given samples are checked at once. Nothing is generated or run until `feeds` is asked for.
    """

    def __init__(self, model: ir.Model, options: Options, runtime: Runtime, most: Amounts = ENOUGH) -> None:
        self._model, self._options, self._runtime = model, options, runtime
        self._session: Callable[[], Session | None] = lambda: None
        self.real = options.samples is not None
        """Whether the user gave them. Nothing may be calibrated on random ones."""
        self._required = required_inputs(model.graph)
        overridable = [] if options.freeze_weights else overridable_inputs(model.graph)
        inputs = [*self._required, *overridable]
        _check_shape_option(options.shape, self._required)
        found = given.find(model, inputs, options, runtime, most) if self.real else stored.Dataset([], "")
        self._description = found.description
        self.files = [*found.files, *(path for each in found.samples for path in each.files)]
        self._shapes = [checked_shapes(each.label, each.peek(), inputs) for each in found.samples]
        self._given = _LazyFeeds([partial(_read, each, inputs) for each in found.samples])
        is_fed = any(value.name in shapes for shapes in self._shapes for value in overridable)
        self.has_frozen_weights = options.freeze_weights or (
            options.freeze_weights is None and lists_every_weight(model) and not is_fed
        )
        """Whether the initializers that are also inputs count as constants, which nothing feeds."""
        self._overridable = [] if self.has_frozen_weights else overridable

    @property
    def feeds(self) -> Sequence[Feeds]:
        """Raises RunError if there are no samples and the model runs at no size that was tried.

        Given samples are read on each access, and a slice of them is as lazy.
        """
        if self.real:
            return self._given
        if isinstance(self._random, RunError):
            raise self._random
        return [self._random]

    @property
    def exist(self) -> bool:
        """Whether `feeds` has any."""
        return self.real or not isinstance(self._random, RunError)

    @property
    def shapes(self) -> Sequence[Mapping[str, Shape]]:
        """The shapes of each sample's tensors. The model runs only if nothing else tells them."""
        if self.real:
            return self._shapes
        return [next(self._layout.first_shapes())[1] if self._sizes_are_given else _shapes_of(self.feeds[0])]

    @cached_property
    def halves(self) -> tuple[list[int], list[int]]:
        """Split the samples' indices in two, stratified by shape, so that both get prompts and steps."""
        kinds = [[min(size, 2) for shape in shapes.values() for size in shape] for shapes in self.shapes]
        order = sorted(range(len(kinds)), key=kinds.__getitem__)
        return sorted(order[::2]), sorted(order[1::2])

    @cached_property
    def for_timing(self) -> Sequence[Feeds]:
        """The first input, and up to two of far other sizes: for a decoder, a prompt and a single step."""
        if not self.real:
            steps = (
                self._layout.step_shapes(self.shapes[0])
                if caches(self._model) and not self._options.fix_shape
                else []
            )
            with suppress(RunError):
                return [*self.feeds, *([self._first_that_runs(steps, {}, second=True)] if steps else [])]
            return self.feeds
        sizes = [
            np.log([max(size, 1) for shape in shapes.values() for size in shape] or [1])
            for shapes in self.shapes
        ]
        chosen = [0]
        for factor in _FAR_SIZES:
            gaps = [
                min(np.abs(each - sizes[at]).max() if len(each) == len(sizes[at]) else 0 for at in chosen)
                for each in sizes
            ]
            chosen += [int(np.argmax(gaps))] * bool(max(gaps) >= math.log(factor) - 1e-9)
        return [self.feeds[index] for index in chosen]

    def smaller_image(self) -> Feeds | None:
        """A crop of the only timed input, if the size is to stay dynamic and the model runs on it."""
        if self._options.fix_shape or len(self.for_timing) > 1:
            return None
        crop = cropped_to_a_third(self.for_timing[0], self._layout.image_axes())
        return crop if crop and _Trier(self._model, self._load).runs(crop) else None

    @cached_property
    def other_sizes(self) -> Sequence[Feeds]:
        """Inputs of a second size, for verification, where dimensions are dynamic."""
        dynamic = [value for value in self._required if not _is_static(value)]
        if self._options.fix_shape or not dynamic:
            return []
        first = self.feeds[0]
        guesses = [*self._layout.first_shapes()][:1] if self.real and self._options.shape else []
        guesses += self._layout.second_shapes(self.shapes[0])
        new = [(size, shapes) for size, shapes in guesses if not shapes.items() <= self.shapes[0].items()]
        # What a user gave for a static input may be a setting that noise cannot stand in for.
        kept = {n: each for n, each in first.items() if self.real and n not in set(map(name_of, dynamic))}
        try:
            return [self._first_that_runs(new, kept, second=True)]
        except RunError:
            return []

    @cached_property
    def variations(self) -> Sequence[Feeds]:
        """Made-up inputs that the model runs on: other flags and defaults, untied axes, and another size."""
        first = self.feeds[0]
        groups = [*flipped_flags(first), *overridden_defaults(first, self._overridable), *self._untied()]
        groups += other_modes(first, self._required)
        trier = _Trier(self._model, self._load)
        found = [next(filter(trier.runs, attempts), None) for attempts in groups]
        return [*filter(None, found), *self.other_sizes]

    def for_verification(self, further: bool, brief: bool = False) -> Sequence[Feeds]:
        """`feeds` and `variations`; with `further`, also inputs that may fill an output or run a branch.

        `brief` takes only the feeds that are timed.
        """
        parts = self.for_timing if brief else self.feeds, self.variations, self._further if further else []
        return _LazyFeeds([partial(part.__getitem__, index) for part in parts for index in range(len(part))])

    def subset(self, numbers: Iterable[int]) -> Sequence[Feeds]:
        return _LazyFeeds([partial(self.feeds.__getitem__, index) for index in numbers])

    def describe(self) -> str:
        if self.real:
            return self._description
        return f"random inputs ({_sizes_text(self.shapes[0])})" if self.shapes[0] else "random inputs"

    def timing_note(self) -> str:
        """A sentence on which sample a reported time belongs to, if the samples differ in size."""
        if not self.real or all(shapes == self._shapes[0] for shapes in self._shapes):
            return ""
        return (
            f"The samples differ in size, and the time is the first one's ({_sizes_text(self._shapes[0])})."
        )

    def timed_sizes(self) -> list[str]:
        """The sizes of each input in `for_timing`, in words."""
        return [_sizes_text(_shapes_of(feeds)) for feeds in self.for_timing]

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self._required, self._options.shape)

    @cached_property
    def _sizes_are_given(self) -> bool:
        guesses = [shapes for _, shapes in self._layout.first_shapes()]
        return all(shapes == guesses[0] for shapes in guesses)

    @cached_property
    def _random(self) -> Feeds | RunError:
        try:
            return self._first_that_runs(self._layout.first_shapes(), {}, second=False)
        except _NoSizeRuns as error:
            if self._options.shape and self._sizes_are_given:
                raise InputError(
                    f"the model does not run on random inputs of this --shape: {error}"
                ) from error
            return RunError(f"it fails on random inputs, so give --samples or --shape ({error})")
        except RunError as error:
            return error

    @cached_property
    def _further(self) -> Sequence[Feeds]:
        first, trier = self.feeds[0], _Trier(self._model, self._load)
        guesses = [] if self._options.fix_shape else self._layout.second_shapes(self.shapes[0])
        bases = [first, *(self._drawn(Noise(size), shapes) for size, shapes in _distinct(guesses))]
        attempts = chain(
            louder(first),
            *(with_compared_numbers(base, self._required) for base in bases),
            bases[1:],
            self._redrawn(),
        )
        return list(islice(filter(trier.runs, islice(attempts, _MOST_ATTEMPTS)), _MOST_FURTHER))

    def _load(self) -> Session:
        """The model as written. Triers share a session while one of them holds it."""
        session = self._session() or self._runtime.load(self._model, optimized=False)
        self._session = weakref.ref(session)
        return session

    def _redrawn(self) -> Iterator[Feeds]:
        """New noise at the first input's size, which may earn other labels."""
        first, size = self.feeds[0], next(self._layout.first_shapes())[0]
        shapes = _shapes_of(first)
        tensors = [value for value in self._required if value.name in shapes]
        with suppress(RunError):
            for noise in (Noise(size, seed=1 + each) for each in range(_MOST_FURTHER)):
                yield {**first, **{name_of(v): noise.draw(v, shapes[name_of(v)]) for v in tensors}}

    def _untied(self) -> Iterator[Iterator[Feeds]]:
        """For axes that share their name with another, the first input with that axis alone resized."""
        first = self.feeds[0]
        for value, axis in [] if self._options.fix_shape else islice(tied_axes(self._required), _MOST_UNTIED):
            yield resized(first, name_of(value), axis)

    def _drawn(self, noise: Noise, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        return {name_of(value): noise.draw(value, shapes[name_of(value)]) for value in self._required}

    def _first_that_runs(self, guesses: Iterable[Guess], kept: Feeds, second: bool) -> Feeds:
        """The first draw that the model runs on, preferring one without NaN in its answers."""
        trier = _Trier(self._model, self._load)
        trier.load()
        for size, shapes in _distinct(guesses):
            draws = (self._drawn(Noise(size, second, tame), shapes) | dict(kept) for tame in (False, True))
            fallback = None
            for feeds in filter(trier.runs, draws):
                if not trier.gave_nan:
                    return feeds
                fallback = feeds if fallback is None else fallback
            if fallback is not None:
                return fallback
        raise _NoSizeRuns(trier.first_failure)


class _Trier:
    """Tries made-up inputs on a model. A Loop may never end on those, so time and tries are limited."""

    def __init__(self, model: ir.Model, load: Callable[[], Session]) -> None:
        self.load = cache(load)
        self._seconds, self._timeouts = RUN_SECONDS, 0
        if any(is_op(node, "Loop") for node in walk(model.graph)):
            self._seconds = (
                _LOOP_SECONDS + sum(each.nbytes for each in stored_tensors(model.graph)) / _BYTES_PER_SECOND
            )
        self.first_failure, self.gave_nan = "", False

    def runs(self, feeds: Feeds) -> bool:
        if self._timeouts >= _MOST_TIMEOUTS:
            return False
        try:
            self.gave_nan = any(map(_has_nan, self.load().run(feeds, self._seconds).values()))
        except RunError as error:
            self._timeouts += isinstance(error, RunTimeout)
            self.first_failure = self.first_failure or str(error)
            return False
        return True


def _distinct(guesses: Iterable[Guess]) -> Iterable[Guess]:
    found: dict[object, Guess] = {}
    for size, shapes in guesses:
        found.setdefault(tuple(shapes.items()), (size, shapes))
    return found.values()


class _NoSizeRuns(RunError):
    """The model loads, but fails on every input that was tried."""


def _sizes_text(shapes: Mapping[str, Shape]) -> str:
    sizes = [f"{name}={spelled(shape)}" for name, shape in shapes.items()]
    return ", ".join(sizes[:4]) + (f" and {len(sizes) - 4} more" if len(sizes) > 4 else "")


def _has_nan(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f" and bool(np.isnan(output).any())


def _shapes_of(feeds: Feeds) -> dict[str, Shape]:
    return {name: each.shape for name, each in feeds.items() if isinstance(each, np.ndarray)}


def _is_static(value: ir.Value) -> bool:
    shape = dims(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def _check_shape_option(shapes: Mapping[str, Sequence[int]], inputs: Sequence[ir.Value]) -> None:
    by_name = {name_of(value): value for value in inputs}
    for name, shape in shapes.items():
        if name not in by_name:
            expected = ", ".join(map(repr, by_name))
            raise InputError(
                f"--shape: {InputError.unknown('input', name, by_name)} (the inputs are {expected})"
            )
        if not isinstance(shape, Sequence) or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise InputError(f"--shape: the sizes of {name!r} must be whole numbers, not {shape!r}")
        if not fits(shape, declared := dims(by_name[name])):
            raise InputError(
                f"--shape: {name!r} cannot be {spelled(shape)}; expected {spelled(declared or ())}"
            )
        if math.prod(shape) * 8 > SAMPLE_BYTES:
            raise InputError(f"--shape: {spelled(shape)} is past the limit of {SAMPLE_BYTES // 8:,} elements")
