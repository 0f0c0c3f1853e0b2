"""The changes to a model's interface that options ask for, made before any pass runs."""

import onnx
import onnx_ir as ir

from fuser.errors import InputError, RunError
from fuser.files import from_proto
from fuser.files.load import freeze_weights, has_weights_as_inputs
from fuser.graph.names import clone
from fuser.graph.operators import find_schema
from fuser.graph.queries import dims, name_of, overridable_inputs, required_inputs, walk
from fuser.graph.shapes import infer_model
from fuser.optimizer.opsets import OLDEST, changed_nodes, convert_opset
from fuser.options import Options
from fuser.runtime import Runtime, runtime_version
from fuser.samples import Samples
from fuser.samples.fitting import spelled
from fuser.targets import TARGETS, Target


def prepare(
    model: ir.Model, options: Options, samples: Samples, needed_opset: int, notes: list[str]
) -> ir.Model:
    """An edited copy, or `model` itself if nothing is asked. `notes` receives sentences for the summary."""
    weight_inputs = len(overridable_inputs(model.graph))
    if samples.has_frozen_weights:
        freeze_weights(model := clone(model))
        infer_model(model)
        if options.freeze_weights is None:
            notes.append(
                f"All {weight_inputs} weights were listed as inputs, and are now constants. "
                "If you feed any of them, give --keep-weight-inputs."
            )
    elif options.freeze_weights is None and has_weights_as_inputs(model):
        notes.append(
            f"Weights that are also inputs ({weight_inputs}) were left alone. "
            "If you never feed them, --freeze-weights allows more."
        )
    if options.last_token:
        notes.append("The result gives logits for the last position only.")
    if options.fix_shape:
        _fix_shape(model := clone(model), samples, notes)
    if opset := _new_opset(model, options, needed_opset, notes):
        convert_opset(model := clone(model), opset)
    return model


def _new_opset(model: ir.Model, options: Options, needed: int, notes: list[str]) -> int | None:
    """The opset to convert the model to, if any."""
    current = model.opset_imports.get("")
    if options.opset is not None:
        _check_opset_option(options.opset, needed)
        return options.opset
    if current is not None and current < needed:
        return _raised_opset(model, current, needed, TARGETS[options.target], notes)
    if current is not None and current < OLDEST and changed_nodes(model, OLDEST):
        notes.append(f"The opset rose from {current} to {OLDEST}, the oldest that onnxruntime supports.")
        return OLDEST
    return None


def _raised_opset(model: ir.Model, current: int, needed: int, target: Target, notes: list[str]) -> int | None:
    """The newest opset up to `needed` in which no operator loses its kernel, if that is a newer one."""
    used = {node.op_type for node in walk(model.graph) if not node.domain}

    def lost(opset: int) -> list[str]:
        return sorted(
            op_type
            for each in (target, TARGETS["cpu"])
            for op_type in used
            if each.supports(op_type, None, current) and not each.supports(op_type, None, opset)
            if (schema := find_schema(op_type, opset)) and not schema.deprecated  # those get a successor
        )

    reached = next(opset for opset in range(needed, current - 1, -1) if not lost(opset))
    if reached < needed:
        notes.append(
            f"Layers that need opset {needed} for this precision stay in fp32: "
            f"onnxruntime lacks {lost(needed)[0]} there."
        )
    if reached > current:
        notes.append(f"The opset rose from {current} to {reached} for this precision.")
        return reached
    return None


def _check_opset_option(opset: int, needed: int) -> None:
    if not OLDEST <= opset <= onnx.defs.onnx_opset_version():
        raise InputError(f"--opset must be between {OLDEST} and {onnx.defs.onnx_opset_version()}")
    if opset < needed:
        raise InputError(f"--opset {opset} is too old for this precision, which needs {needed}")
    probe = f'<ir_version: 8, opset_import: ["": {opset}]> g (float x) => (float x) {{}}'
    try:
        Runtime(threads=1).load(from_proto(onnx.parser.parse_model(probe)))
    except RunError as error:
        raise InputError(f"--opset {opset} is too new for onnxruntime {runtime_version()}") from error


def _fix_shape(model: ir.Model, samples: Samples, notes: list[str]) -> None:
    try:
        given = samples.shapes
    except RunError as error:
        raise InputError(f"--fix-shape needs --shape or --samples here: {error}") from error
    fixed = []
    for value in required_inputs(model.graph):
        if not isinstance(value.type, ir.TensorType):
            continue
        first, *others = sorted({sample[name_of(value)] for sample in given})
        if others:
            sizes = f"{spelled(first)} and {spelled(others[0])}"
            raise InputError(f"--fix-shape needs samples of one size, but {value.name!r} has {sizes}")
        if dims(value) != first:
            fixed.append(f"{value.name}={spelled(first)}")
            _declare(value, first)
    infer_model(model)
    for value in model.graph.outputs:
        if isinstance(value.type, ir.TensorType) and (shape := dims(value)) is not None:
            _declare(value, shape)
    if fixed:
        notes.append(f"The result only takes these sizes: {', '.join(fixed)}.")


def _declare(value: ir.Value, sizes: tuple[int | str, ...]) -> None:
    """Write the static sizes. The other axes keep their names, and all keep their denotations."""
    fits = value.shape is not None and len(value.shape) == len(sizes)
    shape = value.shape.copy() if value.shape is not None and fits else ir.Shape([None] * len(sizes))
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            shape[axis] = size
    value.shape = shape
