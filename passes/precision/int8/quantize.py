"""The int8 pass: find the units that pay, keep those that the accuracy budget admits, and lower them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypedDict

from fuser import LINEAR, Context, InputError, Model, Node, Pass, RunError, is_op, walk
from fuser.accuracy.search import search
from fuser.graph.queries import label

from .calibration import extent_keys, measure_extents, measure_moments
from .gptq import FULL_LIMIT, SAFE_LIMIT
from .lowering import lower, lowered_copy
from .parameters import SPACINGS
from .recipe import Recipe
from .units import Kind, Unit, find_units
from .worth import Worth, fastest

NAME = "int8"
_PER_AXIS_OPSET = 13
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention", "NBits")


class Findings(TypedDict):
    """Plain data for the plan, in which units go by name."""

    paying: list[str]
    lowered: list[str]
    spacing: int
    errors: dict[str, float]


def quantize(model: Model, context: Context) -> int:
    context.target.check_precision("int8")
    if any(part in node.op_type for node in walk(model.graph) for part in _QUANTIZED):
        context.notes.append("The model is already quantized, so it was not quantized again.")
        return 0
    try:
        quantizer = _Quantizer(model, context)
        found = context.decisions.recall(NAME, Findings, quantizer.decide)
        context.record.details |= {"kept_in_fp32": quantizer.reasons(found), "layer_errors": found["errors"]}
        return quantizer.apply(found)
    except RunError as error:
        context.notes.append(f"The model stays in fp32, since it could not be calibrated: {error}")
        return 0


class _Quantizer:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._context = model, context
        self._limit = FULL_LIMIT if context.options.full_range_weights else SAFE_LIMIT
        self._is_timed = context.options.tune and context.target.is_cpu
        self._units = find_units(model)
        self._layers = [node for node in walk(model.graph) if is_op(node, *LINEAR)]
        if not context.samples.real and not any(unit.kind is Kind.DENSE for unit in self._units):
            raise InputError("int8 needs real inputs to calibrate this model on: give them with --samples")
        self._extents = measure_extents(model, self._units, context) if context.samples.real else {}
        self._recipe: Recipe | None = None

    def decide(self) -> Findings:
        units = [unit for unit in self._units if not self._objection(unit)]
        worth = Worth.untimed(units)
        units = worth.best(units)
        if self._is_timed and units:
            rough = Recipe(units, self._extents, {}, self._limit, SPACINGS[0])
            worth, units = fastest(self._model, units, rough, self._context)
        self._recipe = recipe = self._quietest_recipe(units)
        paying = [unit.name for unit in units]

        def retreat(noise: Mapping[str, float]) -> Sequence[Collection[str]]:
            steps = worth.retreat(units, {unit: noise[unit.name] for unit in units})
            return [[unit.name for unit in step] for step in steps]

        budget, progress = self._context.budget, self._context.progress
        outcome = search(paying, lambda names: self._trial(names, recipe), budget, progress, retreat=retreat)
        errors = {unit.label: outcome.errors[unit.name] for unit in self._named(outcome.errors)}
        spacing = SPACINGS.index(recipe.spacing)
        return {"paying": paying, "lowered": outcome.lowered, "spacing": spacing, "errors": errors}

    def apply(self, found: Findings) -> int:
        units, notes = self._named(found["lowered"]), self._context.notes
        if not self._context.samples.real and any(unit.byte_values for unit in units):
            raise InputError("this plan was calibrated on samples, so give its --samples again")
        units = [unit for unit in units if not self._objection(unit)]
        if not self._context.samples.real:
            notes.append(
                "Without --samples, only Gemm and MatMul go to int8, since they need no calibration."
            )
        if not units:
            cause = "the accuracy budget admits no layer" if found["paying"] else "no layer is faster in int8"
            notes.append(f"The model stays in fp32: {cause}. --report says why.")
            return 0
        notes.append(f"{sum(unit.has_weights for unit in units)} of {len(self._layers)} layers are in int8.")
        paying = [
            unit for unit in self._named([*found["paying"], *found["lowered"]]) if not self._objection(unit)
        ]
        recipe = self._recipe or self._recipes(paying)[found["spacing"] % len(SPACINGS)]
        lower(self._model, units, recipe, self._context)
        return len(units)

    def reasons(self, found: Findings) -> dict[str, str]:
        """Why each node that stays in fp32 does."""
        reasons = {node: _why_no_unit(node, self._model) for node in self._layers}
        idle = "it is faster in fp32, with conversions" if self._is_timed else "no int8 layer is beside it"
        for unit in self._units:
            why = "the accuracy budget has no room for it" if unit.name in found["paying"] else idle
            reason = "" if unit.name in found["lowered"] else self._objection(unit) or why
            reasons |= dict.fromkeys(unit.nodes, reason)
        nodes = walk(self._model.graph)
        return {label(node): why for node in nodes if (why := reasons.get(node, "it has no 8-bit form here"))}

    def _objection(self, unit: Unit) -> str:
        context = self._context
        if blocked := next(filter(None, map(context.blocklist.blocks, unit.nodes)), ""):
            return blocked
        if unit.is_resize and "int8-resize" in context.options.skip:
            return "int8-resize is skipped"
        if not context.samples.real:
            return "" if unit.kind is Kind.DENSE else "it needs --samples to calibrate on"
        is_finite = all(self._extents[key].finite for key in extent_keys(unit))
        return "" if is_finite else "it meets infinite values"

    def _recipes(self, units: Sequence[Unit]) -> list[Recipe]:
        extents = self._extents
        moments = measure_moments(self._model, units, extents, self._context) if extents and units else {}
        return [Recipe(units, extents, moments, self._limit, spacing) for spacing in SPACINGS]

    def _quietest_recipe(self, units: Sequence[Unit]) -> Recipe:
        """An even background rounds alike at every pixel, so one grid may err far more than the next."""

        def noise(recipe: Recipe) -> float:
            self._context.progress(f"trying ranges ({SPACINGS.index(recipe.spacing) + 1} of {len(SPACINGS)})")
            return self._context.budget.judge(self._trial([unit.name for unit in units], recipe)).noise

        recipes = self._recipes(units)
        return min(recipes, key=noise) if any(unit.byte_values for unit in units) else recipes[0]

    def _trial(self, names: Iterable[str], recipe: Recipe) -> Model:
        return lowered_copy(self._model, self._named(names), recipe, self._context)[0]

    def _named(self, names: Iterable[str]) -> list[Unit]:
        wanted = set(names)
        return [unit for unit in self._units if unit.name in wanted]


def _why_no_unit(layer: Node, model: Model) -> str:
    if layer.graph is not model.graph:
        return "it is inside a subgraph"
    if layer.op_type == "ConvTranspose":
        return "onnxruntime has no 8-bit ConvTranspose"
    return "it lacks finite, constant fp32 weights of a shape that the 8-bit kernels take"


PASS = Pass(
    NAME,
    "precision",
    "Compute in 8-bit integers wherever that measures faster and the accuracy budget allows.",
    quantize,
    precisions=("int8",),
    opset=lambda _: _PER_AXIS_OPSET,
)
