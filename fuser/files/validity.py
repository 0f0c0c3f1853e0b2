"""What passes may take for granted in a loaded model. ONNX's checker asks more than runtimes do."""

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import cast

import onnx
import onnx_ir as ir

from fuser import limits
from fuser.errors import InputError
from fuser.graph.operators import find_schema
from fuser.graph.queries import walk

_COUNTED_OUTPUTS = ("Split", "If", "Loop", "Scan", "SequenceMap")


def check_size(name: str, shape: Sequence[int]) -> None:
    if len(shape) > limits.RANK:
        raise InputError(f"{name!r} declares {len(shape)} axes, past the limit of {limits.RANK}")
    if (count := math.prod(max(size, 1) for size in shape)) > limits.TENSOR_ELEMENTS:
        raise InputError(
            f"{name!r} declares {count:,} elements, past the limit of {limits.TENSOR_ELEMENTS:,}"
        )


def significant_outputs(op_type: str, outputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """The outputs without trailing omitted ones, unless the operator's meaning depends on their count."""
    while outputs and not outputs[-1].name and op_type not in _COUNTED_OUTPUTS:
        outputs = outputs[:-1]
    return outputs


def check_model(model: ir.Model) -> None:
    for value in model.graph.inputs:
        if value.type is None:
            raise InputError(f"the input {value.name!r} has no type")
    _check_nodes(walk(model.graph), model.opset_imports)
    for function in model.functions.values():
        _check_nodes(walk(function.graph), {**model.opset_imports, **function.opset_imports})
    if model.functions:
        _check_calls(model)


def _check_nodes(nodes: Iterable[ir.Node], opsets: Mapping[str, int]) -> None:
    for node in nodes:
        if fault := misfit(node, opsets.get(node.domain)):
            raise InputError(f"the {node.op_type} node {node.name or node.outputs[0].name!r} {fault}")


def misfit(node: ir.Node, version: int | None) -> str:
    """How the node breaks its operator's signature in an opset, if it does."""
    if version is None and node.domain == "":
        return "is a standard operator, but the model imports no standard opset"
    given = tuple(value is not None for value in node.inputs)
    attributes = tuple((name, attribute.type) for name, attribute in node.attributes.items())
    return _misfit(node.op_type, node.domain, version, given, len(node.outputs), attributes)


@lru_cache(maxsize=4096)
def _misfit(
    op_type: str,
    domain: str,
    version: int | None,
    given: tuple[bool, ...],
    outputs: int,
    attributes: tuple[tuple[str, ir.AttributeType], ...],
) -> str:
    if (schema := find_schema(op_type, version, domain)) is None:
        return ""
    if any(given[schema.max_input :]) or not schema.min_output <= outputs <= schema.max_output:
        return f"cannot have {len(given)} inputs and {outputs} outputs"
    for index, formal in enumerate(schema.inputs):
        single = formal.option == onnx.defs.OpSchema.FormalParameterOption.Single
        if (single or len(given) <= index < schema.min_input) and not any(given[index : index + 1]):
            return f"lacks its input {formal.name!r}"
    types = dict(attributes)
    for name, attribute in schema.attributes.items():
        if name not in types and attribute.required:
            return f"lacks its attribute {name!r}"
        if name in types and types[name] != (wanted := ir.AttributeType(int(cast(int, attribute.type)))):
            return f"has an attribute {name!r} of type {types[name].name} instead of {wanted.name}"
    return ""


def _check_calls(model: ir.Model) -> None:
    """Refuse recursive, too deep or too many function calls, since a runtime inlines them all."""
    bodies = {key: function.graph for key, function in model.functions.items()} | {("", "", ""): model.graph}
    calls = {key: [node.op_identifier() for node in walk(body)] for key, body in bodies.items()}
    depths: dict[ir.OperatorIdentifier, int] = {}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise InputError(f"the function {error.args[1][0][1]!r} calls itself, which is a cycle") from error
    for key in order:
        depths[key] = max((depths[callee] + 1 for callee in calls.get(key, ())), default=0)
        sizes[key] = sum(sizes[callee] for callee in calls.get(key, ())) or 1
        if depths[key] > limits.CALL_DEPTH:
            raise InputError(f"functions are nested past the limit of {limits.CALL_DEPTH} levels")
        if sizes[key] > limits.EXPANDED_NODES:
            raise InputError(f"its functions expand past the limit of {limits.EXPANDED_NODES:,} nodes")
