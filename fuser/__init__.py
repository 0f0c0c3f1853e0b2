"""fuser makes ONNX models faster on stock onnxruntime, and checks that their answers stay the same."""

import lazy_loader

# Importing ONNX takes a second, which `fuser --help` should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
