"""Small generated models, spelled as real exporters spell them. They need only onnx and numpy."""

from . import db_neck, kv_decoder, mobilefacenet, pplcnet, prelu_training, sklearn_pipeline, transformer, yolo
from .sample import Sample

__all__ = ["SAMPLES", "Sample"]

SAMPLES: dict[str, Sample] = {
    "pplcnet": pplcnet.SAMPLE,
    "mobilefacenet": mobilefacenet.SAMPLE,
    "db-neck": db_neck.SAMPLE,
    "transformer": transformer.SAMPLE,
    "yolo": yolo.SAMPLE,
    "prelu-training": prelu_training.SAMPLE,
    "kv-decoder": kv_decoder.SAMPLE,
    "sklearn-pipeline": sklearn_pipeline.SAMPLE,
}
