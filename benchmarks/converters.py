"""onnxruntime's own quantizer and fp16 converter, set up as its documentation advises."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx

from models.feeds import Feed

_PER_CHANNEL_OPSET = 13


def run_quantizer(source: Path, destination: Path, samples: Sequence[Feed]) -> None:
    """Static for images, and dynamic for models that read tokens."""
    from onnxruntime import quantization
    from onnxruntime.quantization.shape_inference import quant_pre_process

    model = onnx.load(source)
    if max(each.version for each in model.opset_import if not each.domain) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    prepared = destination.with_suffix(".prepared.onnx")
    onnx.save(model, destination)
    quant_pre_process(destination, prepared, skip_symbolic_shape=True)
    if all(array.dtype.kind == "i" for array in samples[0].values()):
        quantization.quantize_dynamic(
            prepared, destination, op_types_to_quantize=["MatMul"], per_channel=True
        )
        return
    pending = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    quantization.quantize_static(
        prepared, destination, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def run_half_converter(source: Path, destination: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), destination)
