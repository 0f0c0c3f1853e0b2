"""onnxruntime's own quantizers and fp16 converter, and NNCF, set up as their documentation advises."""

import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import onnx

from models.feeds import load_feeds

_PER_CHANNEL_OPSET = 13
_STEM_CONVS = 2


def run_quantizer(source: Path, destination: Path, samples: Path) -> None:
    """Static for convolutional networks, and dynamic for the others."""
    from onnxruntime import quantization

    model = onnx.load(source)
    if max(each.version for each in model.opset_import if not each.domain) < _PER_CHANNEL_OPSET:
        model.ir_version = max(model.ir_version, 7)  # before 4, the converter wants the weights as inputs
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    counts = Counter(node.op_type for node in model.graph.node)
    onnx.save(model, destination)
    if counts["Conv"] <= _STEM_CONVS:
        run_dynamic_quantizer(destination, destination)
        return
    _pre_process(destination, destination)
    pending = iter(load_feeds(samples))
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    quantization.quantize_static(
        destination, destination, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def run_dynamic_quantizer(source: Path, destination: Path) -> None:
    """Leaves Convs in fp32, since they get slower."""
    from onnxruntime.quantization import quantize_dynamic

    _pre_process(source, destination)
    quantize_dynamic(
        destination,
        destination,
        op_types_to_quantize=["MatMul", "Attention", "Gather", "EmbedLayerNormalization"],
        per_channel=True,
        extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def run_four_bit_quantizer(source: Path, destination: Path) -> None:
    """With the blocks and the 8-bit activations that onnxruntime-genai's builder has by default."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    _pre_process(source, destination)
    quantizer = MatMulNBitsQuantizer(str(destination), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(destination))


def _pre_process(source: Path, destination: Path) -> None:
    """Folds constants, without which an output layer that is tied to its embedding would stay in fp32."""
    from onnxruntime.quantization.shape_inference import quant_pre_process

    quant_pre_process(source, destination, skip_symbolic_shape=True)


def run_nncf(source: Path, destination: Path, samples: Path) -> None:
    """Writes a model for OpenVINO, whose name ends in .xml."""
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # both turn telemetry off
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    attends = sum(node.get_type_name() == "Softmax" for node in model.get_ops()) > 2
    kind = nncf.ModelType.TRANSFORMER if attends else None
    feeds = load_feeds(samples)
    quantized = nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind)
    openvino.save_model(quantized, destination, compress_to_fp16=False)


def run_half_converter(source: Path, destination: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), destination)
