"""The changes to a model's interface that options ask for, made before any pass runs."""

import onnx
import onnx_ir as ir

from fuser.errors import InputError, RunError
from fuser.files import freeze_weights, from_proto, to_proto
from fuser.graph import dims, name_of, required_inputs
from fuser.options import Options
from fuser.samples import Samples
from fuser.shapes import infer_model


def prepare(
    model: ir.Model, options: Options, samples: Samples, needed_opset: int, notes: list[str]
) -> ir.Model:
    overridable = [value for value in model.graph.inputs if value.is_initializer()]
    if options.freeze_weights:
        freeze_weights(model)
        infer_model(model)
    elif any(len(dims(value) or ()) > 1 for value in overridable):
        notes.append(
            f"{len(overridable)} weights are also inputs, so they were left alone. "
            "If you never feed them, --freeze-weights allows more."
        )
    if options.opset is not None:
        model = convert_opset(model, options.opset)
    elif model.opset_imports.get("", needed_opset) < needed_opset:
        notes.append(f"The opset rose from {model.opset_imports['']} to {needed_opset} for this precision.")
        model = convert_opset(model, needed_opset)
    if options.fix_shape:
        _fix_shape(model, samples)
    return model


def convert_opset(model: ir.Model, opset: int) -> ir.Model:
    if model.opset_imports.get("") == opset:
        return model
    if not 7 <= opset <= onnx.defs.onnx_opset_version():
        raise InputError(f"--opset must be between 7 and {onnx.defs.onnx_opset_version()}")
    try:
        converted = onnx.version_converter.convert_version(to_proto(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(f"cannot convert the model to opset {opset}: {error}") from error
    needed = onnx.helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    converted.ir_version = max(converted.ir_version, needed)
    return from_proto(converted)


def _fix_shape(model: ir.Model, samples: Samples) -> None:
    try:
        given = samples.shapes
    except RunError as error:
        raise InputError(f"--fix-shape needs --shape or --samples here: {error}") from error
    for value in required_inputs(model.graph):
        if not isinstance(value.type, ir.TensorType):
            continue
        shapes = {sample[name_of(value)] for sample in given}
        if len(shapes) > 1:
            raise InputError(f"--fix-shape needs samples of one size, but {value.name} has {sorted(shapes)}")
        value.shape = ir.Shape(shapes.pop())
    infer_model(model)
    for value in model.graph.outputs:
        if (shape := dims(value)) is not None and all(isinstance(size, int) for size in shape):
            value.shape = ir.Shape(shape)
