"""A model of any length, in which every stage has work to do and small constants are shared throughout."""

import numpy as np
import onnx

_BLOCK = """
    conv# = Conv <pads = [1, 1, 1, 1]> (x#, w#)
    norm# = BatchNormalization (conv#, gamma#, beta#, beta#, gamma#)
    three# = Constant <value = float {3}> ()
    raised# = Add (norm#, three#)
    gate# = Clip (raised#, zero, six)
    gated# = Mul (norm#, gate#)
    swish# = Div (gated#, six)
    same# = Identity (swish#)
    shape# = Shape (same#)
    batch# = Gather (shape#, first)
    target# = Concat <axis = 0> (batch#, rest)
    flat# = Reshape (same#, target#)
    turned# = Transpose <perm = [0, 2, 1]> (flat#)
    mixed# = MatMul (turned#, m#)
    scaled# = Mul (mixed#, six)
    back# = Transpose <perm = [0, 2, 1]> (scaled#)
    image# = Reshape (back#, shape#)
    cast# = Cast <to = 1> (image#)
    sum# = Add (cast#, x#)
    x@ = Tanh (sum#)
"""
_BLOCK_NODES = len(_BLOCK.strip().splitlines())
_WEIGHTS = {"w": (8, 8, 3, 3), "m": (8, 8), "gamma": (8,), "beta": (8,)}


def long_chain(nodes: int) -> onnx.ModelProto:
    count = nodes // _BLOCK_NODES
    body = "".join(_BLOCK.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 17]>
        chain (float[n, 8, 4, 4] x0) => (float[n, 8, 4, 4] x{count})
        <float zero = {{0}}, float six = {{6}}, int64[1] first = {{0}}, int64[2] rest = {{8, 16}}>
        {{ {body} }}
    """)
    rng = np.random.default_rng(0)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(rng.uniform(0.01, 0.1, shape).astype(np.float32), f"{name}{i}")
        for i in range(count)
        for name, shape in _WEIGHTS.items()
    )
    return model
