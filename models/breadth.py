"""More trained models, from other families and exporters than the zoo's."""

from functools import partial

from .exports import EXPORTERS, Checkpoint, TorchExport
from .realistic import audio, images, speech, tokens
from .sources import HubFile, HubRepository, PackageFile
from .trained import ZooModel

SILERO = PackageFile(
    "silero-vad==6.3",
    file="silero_vad/data/silero_vad.onnx",
    sha256="f6f4407b41e05e277e7f5cfd9b9ae957b1dfe763c6076a934734c0b448e09b31",
)
KOKORO = HubRepository("onnx-community/Kokoro-82M-v1.0-ONNX", "1939ad2a8e416c0acfeecc08a694d14ef25f2231")
KOKORO_MODEL = HubFile(
    KOKORO, file="onnx/model.onnx", sha256="8fbea51ea711f2af382e88c833d9e288c6dc82ce5e98421ea61c058ce21a34cb"
)
KOKORO_TOKENIZER = HubFile(
    KOKORO, file="tokenizer.json", sha256="77a02c8e164413299b4b4c403b14f8e0e1c1b727db4d46a09d6327b861060a34"
)
DISTILGPT2 = HubRepository("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa")
DISTILGPT2_TOKENIZER = HubFile(
    DISTILGPT2,
    file="tokenizer.json",
    sha256="8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
)

ANY_IMAGE = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
ANY_SEQUENCE = {0: "batch", 1: "sequence"}
CHECKPOINTS = {
    "mobilenetv3": Checkpoint(
        repository=HubRepository(
            "timm/mobilenetv3_small_100.lamb_in1k", "76b303ec28c466e9df37f4745dfb7aef20ab87ae"
        ),
        dynamic_axes=ANY_IMAGE,
        make_feed=images.classifier_feed,
    ),
    "resnet18": Checkpoint(
        repository=HubRepository("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        dynamic_axes=ANY_IMAGE,
        make_feed=images.classifier_feed,
    ),
    "vit": Checkpoint(
        repository=HubRepository("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
        transformers_class="ViTForImageClassification",
        dynamic_axes={"pixel_values": {0: "batch"}},
        make_feed=images.vit_feed,
    ),
    "distilgpt2": Checkpoint(
        repository=DISTILGPT2,
        transformers_class="GPT2LMHeadModel",
        dynamic_axes={"input_ids": ANY_SEQUENCE, "attention_mask": ANY_SEQUENCE},
        make_feed=partial(tokens.decoder_feed, DISTILGPT2_TOKENIZER),
    ),
    "whisper-tiny": Checkpoint(
        repository=audio.WHISPER_TINY,
        transformers_class="WhisperForConditionalGeneration",
        dynamic_axes={
            "input_features": {0: "batch"},
            "decoder_input_ids": ANY_SEQUENCE,
            "decoder_attention_mask": ANY_SEQUENCE,
        },
        make_feed=audio.whisper_feed,
    ),
}

BREADTH: dict[str, ZooModel] = {
    "silero-vad": ZooModel(source=SILERO, make_feed=partial(audio.vad_feed, SILERO)),
    "kokoro": ZooModel(source=KOKORO_MODEL, make_feed=partial(speech.kokoro_feed, KOKORO_TOKENIZER)),
} | {
    f"{name}-{exporter}": ZooModel(source=TorchExport(checkpoint, exporter), make_feed=checkpoint.make_feed)
    for name, checkpoint in CHECKPOINTS.items()
    for exporter in EXPORTERS
}
