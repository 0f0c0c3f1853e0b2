"""Takes a graphsurgeon graph as a model, and lets a graphsurgeon function edit a model."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from fuser.errors import InputError, RewriteError
from fuser.files import to_proto
from fuser.files.surgeon.inward import Inward
from fuser.files.surgeon.outward import Origins, Outward
from fuser.graph.editing import remove_unused
from fuser.graph.names import Names
from fuser.graph.queries import defined_values, graphs, name_of, operands, subgraphs, walk
from fuser.graph.shapes import infer_model

_FRAMES_PER_NODE = 4  # graphsurgeon's toposort recurses along a chain


def is_graph(source: object) -> bool:
    return isinstance(source, gs.Graph)


def export(graph: gs.Graph) -> onnx.ModelProto:
    try:
        made = _sound(Inward(Origins()).graph(graph))
        for value in (*made.inputs, *made.outputs):
            if value.type is None:
                raise ValueError(f"{value.name!r} has no dtype, or a type that graphsurgeon cannot hold")
        model = ir.Model(
            made, ir_version=0, producer_name=graph.producer_name, producer_version=graph.producer_version
        )
        model.opset_imports[""] = graph.opset
        _add_imports(model, graph)
        _make_names_unique(model, Names())
        proto = to_proto(model)
    except Exception as error:  # a graph under construction can hold anything
        raise InputError(f"{graph.name}: unusable gs.Graph: {error}") from error
    needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(graph.ir_version or 0, needed, 8 if proto.functions else 4)
    return proto


def edit(model: ir.Model, function: Callable[[gs.Graph], object], name: str) -> int:
    """Apply the function and count the nodes that it changed. If it fails, the model stays as it was."""
    outward = Outward(model)
    graph, inward = outward.graph(model.graph), Inward(outward.origins)
    opset = graph.opset
    try:
        with _recursion_room(_FRAMES_PER_NODE * len(graph.nodes)):
            returned = function(graph)
        if isinstance(returned, gs.Graph) and returned is not graph:
            raise ValueError("it must edit the graph in place, not return another")
        edited = inward.graph(graph)
        if graph.opset != opset or _interface(edited) != _interface(model.graph):
            raise ValueError("it changed the inputs, the outputs or the opset; do that before optimizing")
        rewrites = max(len(inward.changed), inward.removed, not inward.same_interface(edited, model.graph))
        if not rewrites:
            return 0
        _sound(edited)
    except Exception as error:
        raise RewriteError(f"the pass {name} failed: {type(error).__name__}: {error}") from error
    for new, old in zip(edited.outputs, model.graph.outputs, strict=True):
        new.type, new.shape = old.type, old.shape
    edited.opset_imports.update(model.opset_imports)
    model.graph, names = edited, Names.of(model)
    _add_imports(model, graph)
    _rename_redefined(edited, inward, names)
    _make_names_unique(model, names)
    infer_model(model)
    return rewrites


def _sound(graph: ir.Graph) -> ir.Graph:
    """Sort the graph and drop what is dead, as graphsurgeon's `cleanup().toposort()` would."""
    graph.sort()
    remove_unused(list(walk(graph)))
    for value in (value for node in walk(graph) for value in operands(node)):
        if value.graph is None:
            raise ValueError(f"nothing computes {value.name!r}")
    return graph


def _interface(graph: ir.Graph) -> tuple[object, ...]:
    return [(value.name, value.type) for value in graph.inputs], [value.name for value in graph.outputs]


def _add_imports(model: ir.Model, graph: gs.Graph) -> None:
    for function in graph.functions:
        made = ir.serde.deserialize_function(OnnxExporter.export_function(function))
        model.functions[made.identifier()] = made
    versions = {each.domain: each.version for each in graph.import_domains or ()}
    for node in (*walk(model.graph), *(node for each in model.functions.values() for node in each)):
        model.opset_imports.setdefault(node.domain, versions.get(node.domain, 1))


def _rename_redefined(graph: ir.Graph, inward: Inward, names: Names) -> None:
    """Keep the promise that a name always stands for the same numbers, on which verification relies.

    Between two edits a tensor may hold anything, as when one scales a layer and the next one undoes that. So
    it loses its name. From the last edit on, tensors keep theirs, and are checked against the original's.
    """
    before_an_edit: set[ir.Value] = set()
    for node in reversed(graph):
        if node in inward.changed or not before_an_edit.isdisjoint(node.outputs):
            before_an_edit.update(_needed_by(node))
    after_an_edit: set[ir.Value] = set()
    for node in graph:
        if node in inward.changed or not after_an_edit.isdisjoint(_needed_by(node)):
            after_an_edit.update(node.outputs)
        for value in node.outputs:
            between = value in after_an_edit and value in before_an_edit
            if between and value.name and not value.is_graph_output():
                value.name = names.fresh(name_of(value))


def _needed_by(node: ir.Node) -> list[ir.Value]:
    inner = (each for body in subgraphs(node) for each in walk(body))
    return [value for each in (node, *inner) for value in operands(each)]


def _make_names_unique(model: ir.Model, names: Names) -> None:
    """Graphsurgeon lets two tensors share a name. The model's inputs and outputs keep theirs."""
    ports = {*model.graph.inputs, *model.graph.outputs}
    reserved = set(map(name_of, ports))
    for value in [value for graph in graphs(model.graph) for value in defined_values(graph)]:
        if value.name in reserved and value not in ports:
            value.name = names.fresh(name_of(value))
    names.register(model)


@contextmanager
def _recursion_room(frames: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
