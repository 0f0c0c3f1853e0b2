"""A rewrite under construction. Nothing in it touches the graph until the driver commits it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import Refusal, RunError, require
from fuser.graph.editing import extract
from fuser.graph.names import Names
from fuser.graph.operators import find_schema, signature
from fuser.graph.queries import Array, constant, name_of, operands
from fuser.graph.shapes import infer_node, set_dims
from fuser.rewriting.caches import caching_in
from fuser.rewriting.choices import KEEP, Choice
from fuser.rewriting.context import Context
from fuser.rewriting.pattern import Match
from fuser.runtime import Runtime
from fuser.runtime.machine import installed_runtime_has
from fuser.targets import Target

type Operand = Value | Array | float | Sequence[float] | None
"""An input of a new node. Python ints become int64, and floats take the type of the node's first value."""


class Patch:
    """What a rule builds its replacement with."""

    require = staticmethod(require)

    def __init__(self, model: ir.Model, context: Context, match: Match, rule: str) -> None:
        self.model, self.context, self.rule = model, context, rule
        self.root = match.root
        self.taken: list[Node] = list(match.inner)
        self.nodes: list[Node] = []
        self.constants: list[Value] = []
        self._names: list[str] = []

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    @property
    def target(self) -> Target:
        return self.context.target

    def take(self, *nodes: Node) -> None:
        """Count nodes that the rule found by itself as inner nodes of the match."""
        require(all(node.graph is self.root.graph for node in nodes), "it spans two graphs")
        self.taken += nodes

    def choose(self, *options: str, default: str | None = None, at: Node | None = None) -> str:
        """Let the tuner pick one of the ways to rewrite, or none. Call it once the rule is known to apply.

        Without tuning the answer is `default`: the first option, or `KEEP` to leave the graph alone.
        The choice is named after the root, or after the node `at` if several could be the root.
        """
        options = options or ("apply",)
        nodes = tuple(dict.fromkeys((at or self.root, self.root, *self.taken)))
        choice = Choice(self.rule, (KEEP, *options), default or options[0], self.model, nodes)
        with caching_in(None):  # the tuner edits copies of its own
            chosen = self.context.decisions.decide(choice)
        require(chosen != KEEP)
        return chosen

    def supports(self, op_type: str, dtype: ir.DataType | None, domain: str = "") -> bool:
        """Whether the model's opset has the operator and the target can run it on this type."""
        exists = installed_runtime_has(op_type) if domain else find_schema(op_type, self.opset) is not None
        return exists and self.context.target.supports(op_type, dtype, self.opset, domain)

    def constant(self, numbers: Any, dtype: ir.DataType | None = None) -> Value:
        array = np.asarray(numbers)
        if dtype is not None and array.dtype != dtype.numpy():
            with np.errstate(over="ignore", under="ignore"):
                wide, array = array, array.astype(dtype.numpy())
            if wide.dtype.kind == "f" and not np.isfinite(array).all():
                require(np.array_equal(np.isfinite(wide), np.isfinite(array)), "a constant would overflow")
        return self.tensor(ir.Tensor(np.asarray(array, order="C")))

    def tensor(self, tensor: ir.TensorProtocol) -> Value:
        value = Value(name=self._fresh_name(), type=ir.TensorType(tensor.dtype), const_value=tensor)
        set_dims(value, tuple(tensor.shape.numpy()))
        self.constants.append(value)
        return value

    def op(self, op_type: str, *inputs: Operand, domain: str = "", **settings: Any) -> Value:
        """A new node's output. A setting becomes an attribute or an input, as the model's opset has it."""
        return self.multi_op(op_type, *inputs, outputs=1, domain=domain, **settings)[0]

    def multi_op(
        self, op_type: str, *inputs: Operand, outputs: int, domain: str = "", **settings: Any
    ) -> Sequence[Value]:
        version = self.model.opset_imports.get(domain, 1)
        dtype = next((value.dtype for value in inputs if isinstance(value, Value)), None)
        require(
            self.supports(op_type, dtype, domain),
            f"the opset or the target has no {op_type}; see --opset and --target",
        )
        positions, defaults = signature(op_type, version, domain)
        arguments = list(inputs)
        for name in [name for name in settings if name in positions and name not in defaults]:
            arguments += [None] * (positions[name] + 1 - len(arguments))
            arguments[positions[name]] = settings.pop(name)
        while arguments and arguments[-1] is None:
            arguments.pop()
        node = Node(
            domain,
            op_type,
            [self._as_value(argument, dtype) for argument in arguments],
            [_attribute(name, setting) for name, setting in settings.items() if setting is not None],
            outputs=[Value(name=self._fresh_name()) for _ in range(outputs)],
            version=version,
        )
        node.name = node.outputs[0].name
        self.nodes.append(node)
        for index, value in self._graph_inputs(node):
            value._remove_usage(node, index)  # so that the rule still sees the graph as it is
        if not infer_node(node):
            raise Refusal(f"{op_type} does not take these inputs")
        require(self.context.target.runs(node), f"the target has no {op_type} for these types")
        return node.outputs

    def like(self, node: Node, *inputs: Operand, **changes: Any) -> Value:
        """The same operation as `node`, with its first inputs and some settings replaced."""
        settings = {**node.attributes, **changes}
        rest = node.inputs[len(inputs) :]
        return self.op(node.op_type, *inputs, *rest, domain=node.domain, **settings)

    def evaluate(self, node: Node) -> dict[str, Array]:
        """The used outputs of a node with constant inputs, by name, as the CPU provider computes them."""
        feeds = {name_of(value): constant(value) for value in operands(node)}
        try:
            return (
                Runtime(threads=1)
                .load(extract(self.model, [node], largest_constant=-1), optimized=False)
                .run(feeds)
            )
        except RunError as error:
            raise Refusal(f"onnxruntime cannot compute it: {error}") from error

    def connect(self) -> None:
        """Let the graph's values know of their new readers, as the patch is committed."""
        for node in self.nodes:
            for index, value in self._graph_inputs(node):
                value._add_usage(node, index)

    def discard(self) -> None:
        if self._names:
            Names.of(self.model).release(self._names)

    @staticmethod
    def _graph_inputs(node: Node) -> Iterator[tuple[int, Value]]:
        return (
            (i, value) for i, value in enumerate(node.inputs) if value is not None and value.graph is not None
        )

    def _fresh_name(self) -> str:
        self._names.append(Names.of(self.model).fresh(name_of(self.root.outputs[0])))
        return self._names[-1]

    def _as_value(self, argument: Operand, dtype: ir.DataType | None) -> Value | None:
        if argument is None or isinstance(argument, Value):
            return argument
        array = np.asarray(argument)
        if isinstance(argument, list | tuple) and not argument:
            return self.constant(array, ir.DataType.INT64)
        return self.constant(array, dtype if array.dtype == np.float64 else None)


def _attribute(name: str, setting: Any) -> ir.Attr:
    if isinstance(setting, list | tuple) and setting and all(type(each) is int for each in setting):
        return ir.AttrInt64s(name, setting)  # onnx-ir takes ten times as long to find this out
    return ir.convenience.convert_attribute(name, setting)
