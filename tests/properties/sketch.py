"""A model that grows node by node, each run on onnxruntime at once so that only valid ones stay."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from tests.support import session


class Unfit(Exception):
    """The step does not suit the tensor that it was given."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: list
    """What it holds for each of the sample inputs."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """With None for the sizes that differ between samples."""
        columns = zip(*(array.shape for array in self.arrays), strict=True)
        return [sizes[0] if len(set(sizes)) == 1 else None for sizes in columns]

    def size(self, axis):
        need(-self.rank <= axis < self.rank and self.shape[axis])
        return self.shape[axis]

    def declared(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


class Sketch(random.Random):
    def __init__(self, opset, sizes):
        """`sizes` has the length of each dynamic dimension, for each sample."""
        super().__init__(0)
        self.opset, self.sizes = opset, sizes
        self.nodes, self.weights, self.inputs, self.outputs, self.tensors = [], [], {}, [], []
        self.aliases = {}
        """Names to declare in place of the true ones. With any, the outputs get stale names too."""
        self._numbers = itertools.count()

    def chance(self, probability=0.5):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def normal(self, *shape):
        return np.random.default_rng(self.getrandbits(32)).standard_normal(shape)

    def fresh_name(self):
        return f"v{next(self._numbers)}"

    def feed(self, shape, make):
        arrays = [np.asarray(make(*(sizes.get(d, d) for d in shape))) for sizes in self.sizes]
        tensor = Tensor(self.fresh_name(), arrays)
        self.inputs[tensor] = shape
        return tensor

    def constant(self, numbers, dtype=None):
        """An initializer, a Constant node, or now and then an initializer that the samples override."""
        array = np.asarray(numbers, dtype)
        tensor = Tensor(self.fresh_name(), [array] * len(self.sizes))
        proto = onnx.numpy_helper.from_array(array, tensor.name)
        if self.chance(0.15) and (self.opset >= 9 or array.dtype.kind == "f"):
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=proto))
            return tensor
        if self.chance(0.02):
            proto = onnx.numpy_helper.from_array(np.ones_like(array), tensor.name)
            self.inputs[tensor] = list(array.shape)
        self.weights.append(proto)
        return tensor

    def op(self, op_type, *inputs, outputs=1, **settings):
        """Settings go where the opset has them. Floats take the first tensor's type."""
        need(onnx.defs.has(op_type, self.opset))
        schema = onnx.defs.get_schema(op_type, self.opset)
        inputs, formal = list(inputs), [each.name for each in schema.inputs]
        settings = {name: value for name, value in settings.items() if value is not None}
        for name in [name for name in settings if name not in schema.attributes]:
            need(name in formal)
            inputs += [None] * (formal.index(name) + 1 - len(inputs))
            inputs[formal.index(name)] = settings.pop(name)
        floats = [each.dtype for each in inputs if isinstance(each, Tensor) and each.dtype.kind != "b"]
        inputs = [self._tensor(each, floats[0] if floats else np.float32) for each in inputs]
        need(all(value != [] for value in settings.values()))
        names = [self.fresh_name() for _ in range(outputs)]
        node = helper.make_node(op_type, [each.name if each else "" for each in inputs], names, **settings)
        results = self._run(node, dict.fromkeys(filter(None, inputs)))
        self.nodes.append(node)
        self.tensors += results
        return results[0] if outputs == 1 else results

    def either_order(self, op_type, a, b):
        return self.op(op_type, *self.sample([a, b], 2))

    def attempt(self, step, x):
        """The step's result, or `x` with nothing added if the step does not fit."""
        lists = self.nodes, self.weights, self.outputs, self.tensors
        marks, inputs = [len(each) for each in lists], dict(self.inputs)
        try:
            return step(self, x)
        except Unfit:
            for each, mark in zip(lists, marks, strict=True):
                del each[mark:]
            self.inputs = inputs
            return x

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "sketch",
            [
                tensor.declared([self.aliases.get(d, d) for d in shape])
                for tensor, shape in self.inputs.items()
            ],
            [tensor.declared(self._output_names(tensor)) for tensor in dict.fromkeys(self.outputs)],
            self.weights,
        )
        return self._wrap(graph)

    def feeds(self):
        return [{each.name: each.arrays[i] for each in self.inputs} for i in range(len(self.sizes))]

    def _output_names(self, tensor):
        return ["h" if self.aliases and size is None else None for size in tensor.shape]

    def _wrap(self, graph):
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def _tensor(self, given, float_type):
        if given is None or isinstance(given, Tensor):
            return given
        array = np.asarray(given, np.int64 if isinstance(given, list) and not given else None)
        return self.constant(array, float_type if array.dtype == np.float64 else None)

    def _run(self, node, inputs):
        declared = [tensor.declared() for tensor in inputs]
        graph = helper.make_graph(
            [node], "step", declared, [onnx.ValueInfoProto(name=n) for n in node.output]
        )
        try:
            loaded = session(self._wrap(graph))
            runs = [loaded.run(None, {t.name: t.arrays[i] for t in inputs}) for i in range(len(self.sizes))]
        except Exception as error:
            raise Unfit from error
        results = [Tensor(name, list(arrays)) for name, *arrays in zip(node.output, *runs, strict=True)]
        for tensor in results:
            for array in tensor.arrays:
                need(array.ndim == tensor.rank <= 6 and array.size < 100_000)
                need(array.dtype.kind != "f" or (np.abs(array) < 1e4).all())
        return results
