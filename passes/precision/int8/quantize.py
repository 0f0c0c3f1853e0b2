"""The int8 pass: find the units that pay, keep those that the accuracy budget admits, and lower them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuser import LINEAR, Context, InputError, Model, Node, Pass, RunError, is_op, timing, walk
from fuser.accuracy import label, search
from fuser.names import clone
from fuser.rewriting.driver import Rewriter

from . import nearest
from .calibration import Extents, extent_keys, measure_extents, measure_moments
from .lowering import Lowering
from .recipe import Recipe
from .rounding import FULL_LIMIT, SAFE_LIMIT
from .units import Kind, Unit, find_units
from .worth import Profile, Worth, owners_in_fp32

NAME = "int8"
_PER_AXIS_OPSET = 13
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention", "NBits")
_CONVERSION_COSTS = (0.05, 0.1, 0.2, 0.4)
"""Guesses at the nanoseconds that converting an element takes. The clock picks among what they lead to."""
_TIMING_SECONDS = 1.5
_RETREAT_STEPS = 64


def quantize(model: Model, context: Context) -> int:
    if any(part in node.op_type for node in walk(model.graph) for part in _QUANTIZED):
        context.notes.append("The model is already quantized, so it was not quantized again.")
        return 0
    quantizer = _Quantizer(model, context)
    try:
        found = context.decisions.recall(NAME, quantizer.decide)
        lowered = quantizer.lower(found["paying"], found["lowered"])
    except RunError as error:
        context.notes.append(f"The model stays in fp32, since it could not be calibrated: {error}")
        return 0
    context.record.details["kept_in_fp32"] = quantizer.reasons(found["paying"], found["lowered"])
    context.record.details["layer_errors"] = found["errors"]
    return lowered


class _Quantizer:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._context = model, context
        self._limit = FULL_LIMIT if context.options.full_range_weights else SAFE_LIMIT
        self._units = {unit.name: unit for unit in find_units(model)}
        self._labels = {node: label(node) for node in walk(model.graph)}
        self._layers = [node for node in walk(model.graph) if is_op(node, *LINEAR)]
        self._reasons = {node: _why_no_unit(node, model) for node in self._layers}
        self._recipes: dict[tuple[str, ...], Recipe] = {}
        if not context.samples.real and not any(unit.kind is Kind.DENSE for unit in self._units.values()):
            raise InputError("int8 needs real inputs to calibrate this model on: give them with --samples")

    def decide(self) -> dict[str, Any]:
        context = self._context
        worth, paying = self._paying([unit for unit in self._units.values() if not self._objection(unit)])
        names = [unit.name for unit in paying]

        def trial(lowered: Collection[str]) -> Model:
            return self._built(self._named(lowered), self._recipe(names))[0]

        def retreat(noise: Mapping[str, float]) -> Sequence[Collection[str]]:
            return _retreat(worth, paying, {unit: noise[unit.name] for unit in paying})

        outcome = search(names, trial, context.budget, context.progress, retreat=retreat)
        errors = {self._units[name].label: error for name, error in outcome.errors.items()}
        return {"paying": names, "lowered": outcome.lowered, "errors": errors}

    def lower(self, paying: Sequence[str], lowered: Sequence[str]) -> int:
        units, notes = self._named(lowered), self._context.notes
        self._objections  # noqa: B018
        if not self._context.samples.real:
            notes.append("Without --samples, only Gemm and MatMul were quantized, which need no calibration.")
        if not units:
            cause = (
                "the accuracy budget admits no layer that pays" if paying else "no layer is faster in int8"
            )
            notes.append(f"The model stays in fp32: {cause}. The report has each layer's reason.")
            return 0
        count = sum(unit.has_weights for unit in units)
        notes.append(f"{count} of {len(self._layers)} layers compute in int8.")
        Lowering(self._model, units, self._recipe(paying)).run(self._context)
        return len(units)

    def reasons(self, paying: Collection[str], lowered: Collection[str]) -> dict[str, str]:
        reasons = dict(self._reasons)
        slow = "it is faster in fp32, conversions included"
        if not self._is_timed:
            slow = "no layer beside it computes in int8"
        for name, unit in self._units.items():
            why = (
                "the accuracy budget has no room for it" if name in paying else self._objections[unit] or slow
            )
            reasons |= dict.fromkeys(unit.nodes, "" if name in lowered else why)
        other = "it has no 8-bit form here"
        return {text: why for node, text in self._labels.items() if (why := reasons.get(node, other))}

    @property
    def _is_timed(self) -> bool:
        return self._context.options.tune and self._context.target.is_cpu

    @cached_property
    def _extents(self) -> Extents:
        real = self._context.samples.real
        return measure_extents(self._model, list(self._units.values()), self._context) if real else {}

    @cached_property
    def _objections(self) -> dict[Unit, str]:
        return {unit: self._objection(unit) for unit in self._units.values()}

    def _objection(self, unit: Unit) -> str:
        context = self._context
        if blocked := next(filter(None, map(context.blocklist.blocks, unit.nodes)), ""):
            return blocked
        if is_op(unit.nodes[0], "Resize", "Upsample") and "int8-resize" in context.options.skip:
            return "int8-resize is skipped"
        if not context.samples.real:
            return "" if unit.kind is Kind.DENSE else "it needs --samples to calibrate on"
        return (
            "" if all(self._extents[key].finite for key in extent_keys(unit)) else "it meets infinite values"
        )

    def _paying(self, units: Sequence[Unit]) -> tuple[Worth, list[Unit]]:
        """The units that are fastest in int8, found with roughly rounded weights."""
        context, worth = self._context, Worth.untimed(units)
        units = worth.best(units)
        if not self._is_timed or not units:
            return worth, units
        context.progress("timing each layer in fp32 and in int8")
        rough = Recipe(units, self._extents, {}, self._limit)
        before = Profile.of(self._model, owners_in_fp32(units), context)
        after = Profile.of(*self._built(units, rough), context)
        gains = {unit: before.units[unit] - after.units[unit] for unit in units}
        offers = {}
        for cost in _CONVERSION_COSTS:
            offered = Worth.timed(gains, self._extents, cost)
            offers[tuple(offered.best(units))] = offered
        best: tuple[Unit, ...] = ()
        leader = context.runtime.load(self._model)
        for offer in filter(None, reversed(offers)):
            context.progress(f"timing the model with {len(offer)} of {len(units)} in low precision")
            rival = context.runtime.load(self._built(offer, rough)[0])
            found = timing.compare(leader, rival, context.samples.feeds[0], _TIMING_SECONDS)
            if found.speedup > 1 + timing.NOISE:
                best, leader, worth = offer, rival, offers[offer]
        return worth, list(best)

    def _recipe(self, names: Sequence[str]) -> Recipe:
        if (key := tuple(names)) not in self._recipes:
            units, extents = self._named(names), self._extents
            moments = measure_moments(self._model, units, extents, self._context) if extents else {}
            self._recipes[key] = Recipe(units, extents, moments, self._limit)
        return self._recipes[key]

    def _built(self, units: Sequence[Unit], recipe: Recipe) -> tuple[Model, Mapping[str, Unit]]:
        model = clone(self._model)
        lowering = Lowering(model, units, recipe)
        lowering.run(self._context)
        Rewriter(nearest.RULES)(model, self._context)
        return model, lowering.owners

    def _named(self, names: Iterable[str]) -> list[Unit]:
        wanted = set(names)
        return [unit for name, unit in self._units.items() if name in wanted]


def _why_no_unit(layer: Node, model: Model) -> str:
    if layer.graph is not model.graph:
        return "it is inside a subgraph"
    if layer.op_type == "ConvTranspose":
        return "onnxruntime has no 8-bit ConvTranspose"
    return "it lacks finite, constant fp32 weights of a shape that the 8-bit kernels take"


def _retreat(worth: Worth, units: Sequence[Unit], noise: Mapping[Unit, float]) -> list[list[str]]:
    """Ever smaller sets, each the fastest for its noise: the best ones as the price of noise rises."""
    ratios = [abs(worth.gains[unit]) / noise[unit] for unit in units if 0 < noise[unit] < math.inf]
    ratios = [ratio for ratio in ratios if ratio] or [1.0]
    steps = []
    for price in np.unique([*np.geomspace(min(ratios) / 8, max(ratios) * 2, _RETREAT_STEPS), *ratios]):
        fewer = worth.best(units, {unit: price * noise[unit] for unit in units})
        if 0 < len(fewer) < len(units):
            steps.append([unit.name for unit in fewer])
        units = fewer
    return steps


PASS = Pass(
    NAME,
    "precision",
    "Compute in 8-bit integers wherever that measures faster and the accuracy budget allows.",
    quantize,
    precisions=("int8",),
    opset=lambda _: _PER_AXIS_OPSET,
)
