"""Says what a file is, when it is not an ONNX model."""

import re

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer; fetch the real file with `git lfs pull`"

_SIGNATURES = {
    re.escape(LFS_POINTER): LFS_ADVICE,
    rb"PK\x03\x04.*data\.pkl": "a PyTorch checkpoint (a zip archive); export it with torch.onnx.export",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch, Keras or NumPy file",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch or scikit-learn file",
    rb"\x89HDF": "an HDF5 file, such as a Keras model",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "a gzip archive",
    rb"GGUF": "a GGUF file",
    rb"....TFL3": "a TensorFlow Lite (TFLite) model",
    rb"....ORTM": "a model in onnxruntime's own ORT format",
    rb'....\0\0\0\0\{"': "a safetensors file",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page, as a failed download leaves",
    rb"\s*<(\?xml|net )": "an XML file, such as an OpenVINO model",
    rb"\s*<?\s*ir_version\s*:": "in one of ONNX's text formats; save it in the binary one",
    rb'\s*[{\[]\s*["{]': "a JSON file",
    rb"[\t\n\r -~]+\Z": "a text file",
    rb"(\x0a|\x08\x01\x12).*(Placeholder|tensorflow|serve)": "a TensorFlow model",
}


def other_format(head: bytes) -> str | None:
    """What a file that starts with these bytes is, if that can be told."""
    return next((kind for magic, kind in _SIGNATURES.items() if re.match(magic, head, re.DOTALL)), None)
