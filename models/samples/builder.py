"""Builds an ONNX graph node by node, with seeded weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..feeds import Array

type Operand = str | Array | float | list[int] | list[float]
"""A value's name, or a constant. Python floats become float32, and ints int64."""
type Shape = Sequence[int | str]


class GraphBuilder:
    def __init__(self, name: str, opset: int) -> None:
        self.rng = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name=name)
        self._opsets = {"": opset}

    def import_opset(self, domain: str, version: int) -> None:
        self._opsets[domain] = version

    def normal(self, *shape: int, std: float = 1, mean: float = 0) -> Array:
        return self.rng.normal(mean, std, shape).astype(np.float32)

    def uniform(self, *shape: int, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, value: str, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> None:
        self.typed_output(value, name, helper.make_tensor_type_proto(dtype, shape))

    def typed_output(self, value: str, name: str, type_proto: onnx.TypeProto) -> None:
        """Rename `value` to `name`, and make it a graph output."""
        for node in self.graph.node:
            for names in (node.input, node.output):
                names[:] = [name if old == value else old for old in names]
        self.graph.output.append(helper.make_value_info(name, type_proto))

    def constant(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"const_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        return self.multi_op(op_type, 1, *inputs, **attributes)[0]

    def multi_op(self, op_type: str, output_count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        name = f"{op_type}_{len(self.graph.node)}"
        outputs = [f"{name}_output_{index}" for index in range(output_count)]
        operands = [self.constant(operand) for operand in inputs]
        self.graph.node.append(helper.make_node(op_type, operands, outputs, name, **attributes))
        return outputs

    def dimension(self, x: str, axis: int) -> str:
        """One dimension of `x` as a one-element tensor, the way torch's tracer reads it."""
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), axis, axis=0), [0])

    def reshape(self, x: str, *dimensions: int | str) -> str:
        parts: list[Operand] = [size if isinstance(size, str) else [size] for size in dimensions]
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0))

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._opsets.items()]
        ir_version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=ir_version)
