"""More transformers, which no pass is tuned to."""

from dataclasses import replace
from functools import partial

from .agreement import first_token_cosine, text_similarity, top1
from .breadth import ANY_SEQUENCE, BREADTH
from .common import COMMON, DISTILBERT, encoder_of, language_model, merged_decoder
from .exports import Checkpoint, OptimumExport, TorchExport
from .feeds import Draw, Feed
from .realistic import fortunes, imagenet, recordings
from .realistic.decoding import LanguageModel, MergedDecoder
from .sources import HubRepository
from .trained import ZooModel

GPT2 = LanguageModel(
    OptimumExport(
        HubRepository("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
        "text-generation-with-past",
    )
)
T5_EXPORT = OptimumExport(
    HubRepository("google-t5/t5-small", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4"),
    "text2text-generation-with-past",
)
T5 = MergedDecoder(
    T5_EXPORT,
    partial(
        fortunes.unpadded_feed, T5_EXPORT / "tokenizer.json", batch=1, prefix="translate English to German: "
    ),
    prompt=(0,),
)
BERT = OptimumExport(
    HubRepository("google-bert/bert-base-uncased", "86b5e0934494bd15c9632b12f734a8a67f723594"),
    "feature-extraction",
)
WAV2VEC2 = OptimumExport(
    HubRepository("facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"),
    "automatic-speech-recognition",
)
TOKENS = {"input_ids": ANY_SEQUENCE, "attention_mask": ANY_SEQUENCE}


def by_dynamo(
    model: ZooModel,
    export: OptimumExport,
    transformers_class: str,
    dynamic_axes: dict[str, dict[int, str]],
    output: str = "logits",
) -> ZooModel:
    """The same checkpoint by the Dynamo exporter. optimum uses the TorchScript one."""
    checkpoint = Checkpoint(
        repository=export.repository,
        transformers_class=transformers_class,
        dynamic_axes=dynamic_axes,
        output=output,
        make_feed=model.make_feed,
    )
    return replace(model, source=TorchExport(checkpoint, "dynamo"))


def uncached_prompt(draw: Draw, scale: float) -> Feed:
    feed = GPT2.prompt_feed(draw, scale)
    return {name: feed[name] for name in TOKENS}


def vit(exporter: str) -> ZooModel:
    return ZooModel(
        source=BREADTH[f"vit-{exporter}"].source,
        make_feed=partial(imagenet.classifier_feed, mean=(0.5,), std=(0.5,)),
        make_labels=imagenet.labels,
        agreement=top1,
        floor=0.96,
    )


TRANSFORMERS: dict[str, ZooModel] = {
    "gpt2": language_model(GPT2),
    "gpt2-prompt": language_model(GPT2, prompt=True),
    "t5-encoder": encoder_of(T5),
    "t5-decoder": merged_decoder(T5),
    "bert": ZooModel(
        source=BERT / "model.onnx",
        make_feed=partial(fortunes.bert_feed, BERT / "tokenizer.json"),
        agreement=first_token_cosine,
        floor=0.99,
    ),
    "distilbert-unpadded": replace(
        COMMON["distilbert"], make_feed=partial(fortunes.unpadded_feed, DISTILBERT / "tokenizer.json")
    ),
    "vit-base": vit("torchscript"),
    "wav2vec2": ZooModel(
        source=WAV2VEC2 / "model.onnx",
        make_feed=recordings.wav2vec2_feed,
        agreement=text_similarity,
        floor=0.97,
    ),
}
TRANSFORMERS |= {
    "gpt2-dynamo": by_dynamo(
        replace(TRANSFORMERS["gpt2-prompt"], make_feed=uncached_prompt, usage=None),
        GPT2.export,
        "GPT2LMHeadModel",
        TOKENS,
    ),
    "t5-encoder-dynamo": by_dynamo(
        TRANSFORMERS["t5-encoder"], T5_EXPORT, "T5EncoderModel", TOKENS, "last_hidden_state"
    ),
    "bert-dynamo": by_dynamo(
        TRANSFORMERS["bert"],
        BERT,
        "BertModel",
        TOKENS | {"token_type_ids": ANY_SEQUENCE},
        "last_hidden_state",
    ),
    "distilbert-dynamo": by_dynamo(
        COMMON["distilbert"], DISTILBERT, "DistilBertForSequenceClassification", TOKENS
    ),
    "vit-base-dynamo": vit("dynamo"),
    "wav2vec2-dynamo": by_dynamo(
        TRANSFORMERS["wav2vec2"], WAV2VEC2, "Wav2Vec2ForCTC", {"input_values": ANY_SEQUENCE}
    ),
}
