"""Moves a model to another opset.

ONNX's converter drops metadata and functions, and copies every weight. So it only sees the nodes whose
operators changed, each cut loose from the others, and what it makes of them is grafted back.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import InputError, require
from fuser.files import from_proto, to_proto
from fuser.files.validity import check_model
from fuser.graph.editing import Builder, copy_annotations, graph_of, inherit, placeholder, replace
from fuser.graph.inlining import inline_functions
from fuser.graph.names import Names
from fuser.graph.operators import BROADCASTING, argument, attribute_key, find_schema, signature
from fuser.graph.queries import (
    constant,
    dims,
    is_op,
    is_used,
    name_of,
    operand,
    operands,
    optional_operand,
    rank,
    scalar,
    subgraphs,
    walk,
)
from fuser.graph.shapes import infer_model
from fuser.targets import TARGETS

OLDEST = 7
"""Before it, broadcasting meant something else, and onnxruntime has no kernels for that."""
_TYPED_QUANTIZE = 21
_MOVERS = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice")
_LARGEST_SETTING = 64  # elements; the converter needs axes and pads, but no weights


def convert_opset(model: ir.Model, opset: int) -> None:
    """Convert in place. Raises InputError if an operator has no form in that opset."""
    current = model.opset_imports.get("", opset)
    if current == opset:
        return
    try:
        if any("" in function.opset_imports for function in model.functions.values()):
            inline_functions(model)  # a function must have the model's opset
            if model.functions:
                from onnx_ir.passes.common import InlinePass  # slow to import

                InlinePass().call(model)
                Names.of(model).register(model)
                infer_model(model)
        if current < _TYPED_QUANTIZE <= opset:
            for node in [node for node in walk(model.graph) if is_op(node, "QuantizeLinear")]:
                _make_unsigned_if_moved(node, model)
        if current < OLDEST:
            for node in filter(_broadcasts, list(walk(model.graph))):
                _spell_out_broadcast(node, model)
            infer_model(model)
        nodes = changed_nodes(model, opset)
        for node in nodes:
            _check_convertible(node, current, opset)
        if current < 13 <= opset:
            softmaxes = dict.fromkeys(
                node for node in nodes if is_op(node, "Softmax", "LogSoftmax", "Hardmax")
            )
            for node in softmaxes:
                _spell_out_flattening(node, model)
            nodes = [node for node in changed_nodes(model, opset) if node not in softmaxes]
        nodes = [node for node in nodes if not _only_gained_types(node)]
        loose = [_cut_loose(node, index) for index, node in enumerate(nodes)]
        results = iter(_converted(loose, current, opset))
        for node, copy in zip(nodes, loose, strict=True):
            _graft(node, copy, [next(results) for _ in _named_outputs(copy)], Names.of(model))
        model.opset_imports[""] = opset
        check_model(model)
    except (InputError, RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise InputError(f"cannot convert the model from opset {current} to {opset}: {cause}") from error
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    infer_model(model)


def changed_nodes(model: ir.Model, opset: int) -> list[Node]:
    """The nodes whose operator has another definition in that opset."""
    return [node for node in walk(model.graph) if node.domain == "" and _changes(node, opset)]


def _changes(node: Node, opset: int) -> bool:
    old, new = find_schema(node.op_type, node.version), find_schema(node.op_type, opset)
    return old is not None and (new is None or new.since_version != old.since_version)


def _only_gained_types(node: Node) -> bool:
    if node.op_type == "Constant":
        return "value" in node.attributes
    return bool(subgraphs(node)) or (_broadcasts(node) and (node.version or OLDEST) < OLDEST)


def _broadcasts(node: Node) -> bool:
    return is_op(node, *BROADCASTING) and "broadcast" in signature(node.op_type, OLDEST - 1)[1]


def _check_convertible(node: Node, current: int, opset: int) -> None:
    """Refuse what has no form in the opset, and what ONNX's converter would get wrong without a word."""

    def crosses(version: int) -> bool:
        return min(current, opset) < version <= max(current, opset)

    typed = optional_operand(node, node.op_type == "Where")
    runs_in = partial(TARGETS["cpu"].supports, node.op_type, typed.dtype if typed else None)
    if (schema := find_schema(node.op_type, opset)) is None:
        raise InputError(f"it has no {node.op_type}")
    if runs_in(current) and not runs_in(opset) and not schema.deprecated:  # those get a successor
        raise InputError(f"onnxruntime has no {node.op_type} for it")
    match node.op_type:
        case "Scan":
            differs = crosses(9)
        case "PRelu":
            differs = crosses(7) and scalar(operand(node, 1)) is None
        case "Softmax" | "LogSoftmax" | "Hardmax":
            differs = opset < 13 <= current and argument(node, "axis") not in (
                -1,
                (rank(operand(node)) or 0) - 1,
            )
        case "Dropout":  # onnxruntime's mask is all false before, and all true from then on
            differs = crosses(12) and any(map(is_used, node.outputs[1:]))
        case "GroupNormalization":  # its scale is for each group before, and for each channel from then on
            differs = crosses(21)
        case "Sum" | "Mean" | "Max" | "Min":  # they broadcast from then on
            shapes = set(map(dims, operands(node)))
            differs = opset < 8 <= current and (len(shapes) > 1 or None in shapes)
        case "Resize" if current == 10 and argument(node, "mode") == "nearest":
            scales = constant(operand(node, 1))
            differs = scales is None or scales.min() < 1  # onnxruntime then rounds up
        case _:
            differs = False
    if differs:
        raise InputError(
            f"the {node.op_type} node {node.name or node.outputs[0].name!r} would change its meaning"
        )


def _spell_out_broadcast(node: Node, model: ir.Model) -> None:
    """Before opset 7, `axis` said where the second operand lines up. Now that is always at the end."""
    node.attributes.pop("consumed_inputs", None)
    broadcasts, axis = node.attributes.pop("broadcast", None), node.attributes.pop("axis", None)
    if broadcasts is None or not broadcasts.value or axis is None:
        return
    whole, part = map(rank, operands(node))
    if whole is None or part is None or node.graph is None:
        raise InputError(f"the rank of an operand of {node.outputs[0].name!r} is unknown")
    if axes := list(range(part, whole - axis.value % whole)):
        builder = Builder(model, operand(node, 1))
        node.replace_input_with(1, builder.op("Unsqueeze", operand(node, 1), axes=axes))
        node.prepend(builder.nodes)


def _spell_out_flattening(node: Node, model: ir.Model) -> None:
    """Before opset 13, a Softmax works on all axes from `axis` on. The converter fails on empty tensors."""
    x, result, axis = operand(node), node.outputs[0], argument(node, "axis")
    node.attributes["axis"] = ir.AttrInt64("axis", -1)
    if axis in (-1, (rank(x) or 0) - 1) or node.graph is None:
        return
    before, after = Builder(model, result), Builder(model, result)
    node.replace_input_with(0, before.op("Flatten", x, axis=axis))
    # Reshape reads a size of 0 as "copy", so the rows first get a shape that is empty on the same axes.
    shape = after.op("Shape", x)
    zero, one, last = (after.op("Constant", value=ir.tensor(np.array([each]))) for each in (0, 1, -1))
    if model.opset_imports[""] < 10:
        head = after.op("Slice", shape, starts=[0], ends=[-1])
    else:
        head = after.op("Slice", shape, zero, last)
    ones = after.op("Add", after.op("Mul", head, zero), one)
    column = after.op("Reshape", result, after.op("Concat", ones, last, axis=0))
    repeats = after.op("Cast", after.op("Cast", head, to=int(ir.DataType.BOOL)), to=int(ir.DataType.INT64))
    emptied = after.op("Tile", column, after.op("Concat", repeats, one, axis=0))
    replace(model, result, after.op("Reshape", emptied, shape))
    node.graph.insert_before(node, before.nodes)
    node.graph.insert_after(node, after.nodes)


def _make_unsigned_if_moved(quantize: Node, model: ir.Model) -> None:
    """Store an int8 activation as the equal uint8, if an operator moves it on after its DequantizeLinear.

    From opset 21, onnxruntime adds a QuantizeLinear there that names int8, makes its zero point unsigned, and
    then refuses its own graph.
    """
    stored, readers = quantize.outputs[0], quantize.outputs[0].consumers()
    zeros = [constant(optional_operand(node, 2)) for node in (quantize, *readers)]
    is_pair = all(is_op(node, "DequantizeLinear") for node in readers) and not stored.is_graph_output()
    is_moved = any(is_op(user, *_MOVERS) for node in readers for user in node.successors())
    if stored.dtype != ir.DataType.INT8 or not (is_pair and is_moved) or any(zero is None for zero in zeros):
        return
    for node, zero in zip((quantize, *readers), zeros, strict=True):
        builder = Builder(model, stored)
        node.replace_input_with(
            2, builder.op("Constant", value=ir.tensor(np.asarray(require(zero).view(np.uint8) ^ 128)))
        )
        node.prepend(builder.nodes)
    stored.type = ir.TensorType(ir.DataType.UINT8)


def _cut_loose(node: Node, index: int) -> Node:
    """A copy that shares no value with another node, so that its converted form can be told apart."""
    inputs = [v and placeholder(v, f"{index}<{slot}", _LARGEST_SETTING) for slot, v in enumerate(node.inputs)]
    outputs = [placeholder(v, f"{index}>{slot}" if v.name else "", -1) for slot, v in enumerate(node.outputs)]
    for value in filter(None, (*inputs, *outputs)):
        value.type = value.type or ir.TensorType(ir.DataType.FLOAT)
    attributes = dict(node.attributes)
    if node.op_type == "Pad" and argument(node, "mode") != "constant":
        attributes.pop("value", None)  # it means nothing here, and the converter would leave it in place
    return Node("", node.op_type, inputs, list(attributes.values()), outputs=outputs)


def _converted(nodes: Sequence[Node], current: int, opset: int) -> Sequence[Value]:
    """The values that stand for the nodes' outputs in the new opset, in order."""
    if not nodes:
        return []
    inputs = [value for node in nodes for value in operands(node)]
    outputs = [value for node in nodes for value in _named_outputs(node)]
    graph = graph_of(inputs, nodes, outputs, {"": current})
    proto = to_proto(ir.Model(graph, ir_version=onnx.IR_VERSION))
    return from_proto(onnx.version_converter.convert_version(proto, opset)).graph.outputs


def _graft(node: Node, copy: Node, results: Sequence[Value], names: Names) -> None:
    """Replace `node` by what computes `results`, the converted outputs of its `copy`."""
    sources = list(dict.fromkeys(each for result in results for each in _ancestry(result)))
    if not sources or (len(sources) == 1 and _spelling(sources[0]) == _spelling(copy)):
        return
    graph = node.graph
    assert graph is not None
    own = {loose.name: value for loose, value in zip(copy.inputs, node.inputs, strict=True) if loose}

    def grafted(value: Value) -> Value | None:
        if value.name not in own:
            own[value.name] = new = Value(name=names.fresh(name_of(node.outputs[0])))
            if value.is_initializer():
                new.const_value = value.const_value
                graph.register_initializer(new)
        return own[value.name]

    for source in sources:
        inputs = [value and grafted(value) for value in source.inputs]
        outputs = [(grafted(value) if value.name else None) or Value(name="") for value in source.outputs]
        new = Node("", source.op_type, inputs, list(source.attributes.values()), outputs=outputs)
        graph.insert_before(node, new)
        new.name = new.outputs[0].name
    new.name = node.name
    copy_annotations(new, node)
    olds, heirs = _named_outputs(node), [require(own[result.name]) for result in results]
    for old, heir in zip(olds, heirs, strict=True):
        inherit(heir, old)
    ir.convenience.replace_nodes_and_values(graph, node, [node], [], olds, heirs)


def _ancestry(value: Value) -> Iterator[Node]:
    if (source := value.producer()) is not None:
        for each in operands(source):
            yield from _ancestry(each)
        yield source


def _spelling(node: Node) -> object:
    return node.op_type, [value.name for value in operands(node)], attribute_key(node)


def _named_outputs(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.name]
