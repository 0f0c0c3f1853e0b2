"""`int8-resize` alone, on models that were quantized elsewhere. It changes no answer."""

import numpy as np
import onnx
import pytest

from tests.support import ops, parse, rewritten

CROP = 'coordinate_transformation_mode="tf_crop_and_resize"'
QUANTIZE = "q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)"
REQUANTIZE = "p = QuantizeLinear(r, other, zero)  y = DequantizeLinear(p, other, zero)"


def resized_types(body, opset=13, dtype=np.uint8, **changes):
    constants = {"scale": 0.05, "other": 0.03, "zero": dtype(100), "factors": [1, 1, 2.0, 2], **changes}
    constants |= {"roi": [0, 0, -0.5, 0, 1, 1, 1.5, 1]}
    used = {name: numbers for name, numbers in constants.items() if name in body}
    model = parse(f"(float[N, 4, H, W] x) => (float[N, 4, H2, W2] y) {{ {body} }}", opset, **used)
    result = onnx.shape_inference.infer_shapes(rewritten(model, "int8-resize"))
    types = {value.name: value.type.tensor_type.elem_type for value in result.graph.value_info}
    nodes = [node for node in result.graph.node if node.op_type == "Resize"]
    found = {types.get(node.input[0], onnx.TensorProto.FLOAT) for node in nodes}
    return {onnx.helper.tensor_dtype_to_np_dtype(each) for each in found}, ops(result)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("factors", [[1, 1, 2.0, 2], [1, 1, 4.0, 4], [1, 1, 1.5, 0.6]])
@pytest.mark.parametrize(
    "body",
    [
        f"{QUANTIZE}  y = Resize(d, , factors)",
        f"r = Resize(x, , factors)  {REQUANTIZE}",
        f"{QUANTIZE}  r = Resize(d, , factors)  {REQUANTIZE}",
    ],
)
def test_it_runs_on_bytes_beside_a_quantized_neighbour(body, factors, dtype):
    assert resized_types(body, dtype=dtype, factors=factors)[0] == {np.dtype(dtype)}


def test_equal_grids_cancel():
    _, found = resized_types(f"{QUANTIZE}  r = Resize(d, , factors)  {REQUANTIZE}", other=0.05)
    assert found.count("QuantizeLinear") == found.count("DequantizeLinear") == 1


def test_the_oldest_opset_that_quantizes():
    assert resized_types(f"{QUANTIZE}  y = Resize(d, factors)", opset=10)[0] == {np.dtype(np.uint8)}


@pytest.mark.parametrize(
    "resize",
    [
        'Resize<mode="linear">(d, , factors)',
        'Resize<mode="cubic">(d, , factors)',
        f"Resize<{CROP}, extrapolation_value=9.0>(d, roi, factors)",
    ],
)
def test_what_makes_new_numbers_stays_in_float(resize):
    assert resized_types(f"{QUANTIZE}  y = {resize}")[0] == {np.dtype(np.float32)}


def test_a_float_reader_keeps_the_float_resize():
    body = (
        "r = Resize(x, , factors)  p = QuantizeLinear(r, other, zero)  d = DequantizeLinear(p, other, zero)"
    )
    assert resized_types(f"{body}  y = Sub(d, r)")[0] == {np.dtype(np.float32)}


def test_a_scale_for_each_channel_moves_too():
    body = (
        "q = QuantizeLinear(x, scale, zeros)  d = DequantizeLinear(q, scale, zeros)  y = Resize(d, , factors)"
    )
    grid = {"scale": [0.1, 0.2, 0.3, 0.4], "zeros": np.uint8([1, 50, 100, 200])}
    assert resized_types(body, **grid)[0] == {np.dtype(np.uint8)}
