"""Calls of the model's own functions, replaced by their bodies so that other passes can see inside."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from fuser import MICROSOFT, Context, Model, Names, Pass, defined_values, graphs, infer_model, name_of, walk


def inline_functions(model: Model, context: Context) -> int:
    chosen = {key for key, function in model.functions.items() if _can_inline(function, model)}
    calls = sum(node.op_identifier() in chosen for node in walk(model.graph)) if chosen else 0
    if not calls:
        return 0
    names = Names.of(model)
    for key, function in model.functions.items():
        for body in graphs(function.graph) if key in chosen else ():
            for value in list(defined_values(body)):
                value.name = names.fresh(name_of(value))
    InlinePass(lambda function: function.identifier() in chosen).call(model)
    names.register(model)
    infer_model(model)
    return calls


def _can_inline(function: ir.Function, model: Model) -> bool:
    if function.domain in ("", MICROSOFT):  # the body is only a fallback for runtimes without the kernel
        return False
    computed = {value for value in function.outputs if value.producer() is not None}
    takes_graphs = any(
        attribute.is_ref() and attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
        for node in walk(function.graph)
        for attribute in node.attributes.values()
    )
    scopes = [model.opset_imports, *(other.opset_imports for other in model.functions.values())]
    same_opsets = all(
        scope.get(domain, version) == version
        for domain, version in function.opset_imports.items()
        for scope in (scopes[:1] if domain in model.opset_imports else scopes)
    )
    return same_opsets and not takes_graphs and len(computed) == len(function.outputs)


PASS = Pass(
    "inline-functions", "simplify", "Replace calls of local functions by their bodies.", inline_functions
)
