"""A model that was published in fp16 computes in fp32, which is what quantization starts from."""

import onnx_ir as ir

from fuser import (
    Builder,
    Context,
    DataType,
    Model,
    Pass,
    defined_values,
    graphs,
    infer_model,
    is_quantized,
    offload,
    walk,
)

_HALF, _FLOAT = DataType.FLOAT16, DataType.FLOAT


def widen_half(model: Model, context: Context) -> int:
    """Convert every fp16 tensor to fp32, but for the model's inputs and outputs."""
    if widen_half in context.finished:
        return 0
    context.finished.add(widen_half)
    main = model.graph
    values = [value for graph in graphs(main) for value in defined_values(graph) if value.dtype == _HALF]
    if not all(isinstance(value.type, ir.TensorType) for value in values) or any(
        map(is_quantized, walk(main))
    ):
        return 0
    inputs, outputs = (
        [value for value in ends if value.dtype == _HALF] for ends in (main.inputs, main.outputs)
    )
    for value in (value for value in values if value not in inputs):
        value.type = ir.TensorType(_FLOAT)
        if value.const_value is not None:
            value.const_value = _widened(value.const_value)
    for node in walk(main):
        for name, attribute in list(node.attributes.items()):
            if name in ("to", "dtype") and attribute.value == _HALF:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _HALF:
                node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))
    for value in inputs:
        readers, builder = value.uses(), Builder(model, value)
        wide = builder.op("Cast", value, to=_FLOAT.value)
        main.insert_before(main[0], builder.nodes) if len(main) else main.extend(builder.nodes)
        for node, index in readers:
            node.replace_input_with(index, wide)
    for value in dict.fromkeys(value for value in outputs if value not in inputs):
        builder = Builder(model, value)
        narrow = builder.op("Cast", value, to=_HALF.value)
        main.extend(builder.nodes)
        narrow.name, narrow.shape, value.name = value.name, value.shape, narrow.name
        for index in [index for index, each in enumerate(main.outputs) if each is value]:
            main.outputs[index] = narrow
    if values:
        infer_model(model)
    return len(values)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return offload(ir.Tensor(tensor.numpy().astype(_FLOAT.numpy()), name=tensor.name))


PASS = Pass(
    "widen-half",
    "simplify",
    "Compute an fp16 model in fp32, so that it can be quantized.",
    widen_half,
    targets=("onnx", "cpu", "openvino", "web"),
    precisions=("int8", "int4"),
)
