"""Types and shapes flow through onnxruntime's own operators."""

import numpy as np
import onnx
import pytest

from fuser import DataType, dims
from tests.fuser.graph.inferred import inferred, model_of
from tests.support import normal, ops, parse, rewritten, run

WEIGHTS = {
    "w": normal(32, 8),
    "qkv": normal(32, 48),
    "qkv_bias": normal(48),
    "gamma": normal(32),
    "kernel": normal(6, 1, 1, 3),
    "nibbles": np.ones((8, 1, 16), np.uint8),
    "bytes": np.ones((32, 8), np.uint8),
    "table": np.ones((8, 16), np.uint8),
    "scales": normal(8),
    "table_scales": normal(8, 1),
    "step": 0.1,
    "zero": np.uint8(0),
    "one": [1],
}
QUANTIZE = "q = QuantizeLinear(x, step, zero) "

CASES = {
    "o = ms.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, nibbles, scales)": ("B", "T", 8),
    "o = ms.Attention<num_heads=2>(x, qkv, qkv_bias)": ("B", "T", 16),
    "o = ms.MultiHeadAttention<num_heads=2>(x, x, x)": ("B", "T", 32),
    "o = ms.SkipLayerNormalization(x, x, gamma)": ("B", "T", 32),
    "o = ms.SkipSimplifiedLayerNormalization(x, x, gamma)": ("B", "T", 32),
    "o = SimplifiedLayerNormalization(x, gamma)": ("B", "T", 32),
    "o = ms.BiasGelu(x, gamma)": ("B", "T", 32),
    "o = ms.QuickGelu(x)": ("B", "T", 32),
    "o = ms.FusedMatMul<transB=1>(x, x)": ("B", "T", "T"),
    'm = ReduceMax<axes=[1], keepdims=0>(x) o = ms.FusedGemm<activation="Relu">(m, w)': ("B", 8),
    'u = Unsqueeze(x, one) o = ms.FusedConv<activation="Relu">(u, kernel)': ("B", 6, "T", 30),
    "o = ms.DynamicQuantizeMatMul(x, bytes, step)": ("B", "T", 8),
    QUANTIZE + "o = ms.MatMulIntegerToFloat(q, bytes, step, step)": ("B", "T", 8),
    QUANTIZE + "o = ms.QLinearAdd(zero, step, zero, q, step, zero, step, zero)": ("B", "T", 32),
    QUANTIZE + "o = ms.DequantizeLinear(q, step, zero)": ("B", "T", 32),
    "o = ms.QuantizeLinear(x, step, zero)": ("B", "T", 32),
    "o = ms.GatherBlockQuantized<block_size=32>(table, ids, table_scales)": ("ids:0", 32),
    "o = ms.GatherBlockQuantized<block_size=16, bits=8>(table, ids, table_scales)": ("ids:0", 16),
}


def model(nodes, inputs="float[B, T, 32] x, int64[I] ids"):
    return model_of(inputs, nodes.replace("ms.", "com.microsoft.") + " y = Identity(o)", **WEIGHTS)


@pytest.mark.parametrize("nodes", CASES)
def test_what_follows_has_the_type_and_shape_of_the_runtime(nodes):
    y = inferred(model(nodes))["y"]
    (real,) = run(model(nodes), {"x": normal(2, 5, 32), "ids": np.arange(3)})
    assert dims(y) == tuple({"B": "x:0", "T": "x:1"}.get(size, size) for size in CASES[nodes])
    assert real.shape == tuple({"B": 2, "T": 5, "ids:0": 3}.get(size, size) for size in CASES[nodes])
    assert y.dtype.numpy() == real.dtype


@pytest.mark.parametrize(("node", "width"), [("SwiGLU(x)", 16), ("SwiGLU(x, x)", 32)])
def test_a_gate_halves_an_input_that_holds_both_parts(node, width):
    assert dims(inferred(model(f"o = ms.{node}"))["y"]) == ("x:0", "x:1", width)


def test_the_length_of_a_returned_cache_stays_open():
    inputs = "float[1, 3, 32] x, float[1, 2, 8, 16] past, int32[1] lengths, int32 total"
    attention = "ms.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, past, past, lengths, total)"
    values = inferred(model(f"o, keys, values = {attention}", inputs))
    assert dims(values["y"]) == (1, 3, 32)
    assert values["keys"].dtype == DataType.FLOAT and isinstance(dims(values["keys"])[2], str)


def test_a_namesake_in_another_domain_stays_unknown():
    each = model("o = mine.DynamicQuantizeMatMul(x, bytes, step)")
    each.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    assert dims(inferred(each)["y"]) is None


def test_passes_work_behind_a_fused_operator():
    text = """(float[B, T, 32] x) => (float[B, T, 16] y) {
        a = com.microsoft.Attention<num_heads=2>(x, qkv, qkv_bias)
        s = Shape(a)  r = Reshape(a, s)  c = Cast<to=1>(r)  y = Relu(c) }"""
    fused = parse(text, qkv=WEIGHTS["qkv"] / 8, qkv_bias=WEIGHTS["qkv_bias"])
    assert ops(rewritten(fused, "simplify")) == ["Attention", "Relu"]
