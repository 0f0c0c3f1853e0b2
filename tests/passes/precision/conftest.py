import onnx
import onnxruntime as ort
import pytest


@pytest.fixture
def as_loaded(tmp_path):
    """The graph that onnxruntime runs, after its own optimizations."""

    def load(model):
        options = ort.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded.onnx"), 4
        ort.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)

    return load
