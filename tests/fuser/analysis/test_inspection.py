import numpy as np

import fuser
from fuser.analysis.inspection import Port, Weights
from models.samples import SAMPLES
from tests.support import normal, parse


def test_subgraphs_and_constant_nodes_count():
    model = parse(
        """(float[N,4] x, bool c, float[4] bias) => (float[N,?] y) {
            k = Constant<value = int64[2] {1, 2}>()
            y = If(c) <then_branch = t () => (float[N,4] r) { r = com.microsoft.BiasGelu(x, bias) },
                       else_branch = e () => (float[N,4] s) { s = Relu(x) }> }""",
        bias=normal(4),
        spare=np.zeros(3, np.float16),
    )
    found = fuser.inspect(model)
    assert found.inputs == [Port("x", "float", ["N", 4]), Port("c", "bool", [])]
    assert found.outputs == [Port("y", "float", ["N", None])]
    assert found.opsets == {"ai.onnx": 17, "com.microsoft": 1} and found.overridable_weights == 1
    assert found.operators == {"Constant": 1, "If": 1, "Relu": 1, "com.microsoft.BiasGelu": 1}
    assert found.weights == {
        "float": Weights(1, 4, 16),
        "int64": Weights(1, 2, 16),
        "float16": Weights(1, 3, 6),
    }


def test_types_that_are_not_tensors_are_readable():
    types = [port.type for port in fuser.inspect(SAMPLES["sklearn-pipeline"].build()).outputs]
    assert types[-1].startswith("sequence(map(") and types[-1].endswith(", float))")
