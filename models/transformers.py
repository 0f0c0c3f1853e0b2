"""More transformers, which no pass is tuned to."""

from dataclasses import replace
from functools import partial

from .agreement import first_token_cosine, text_similarity
from .breadth import ANY_SEQUENCE
from .common import COMMON, DISTILBERT, encoder_of, language_model, merged_decoder
from .exports import Checkpoint, OptimumExport, TorchExport
from .realistic import fortunes, recordings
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
DISTILBERT_CHECKPOINT = Checkpoint(
    repository=DISTILBERT.repository,
    transformers_class="DistilBertForSequenceClassification",
    dynamic_axes={"input_ids": ANY_SEQUENCE, "attention_mask": ANY_SEQUENCE},
    make_feed=COMMON["distilbert"].make_feed,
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
    "distilbert-dynamo": replace(COMMON["distilbert"], source=TorchExport(DISTILBERT_CHECKPOINT, "dynamo")),
    "distilbert-unpadded": replace(
        COMMON["distilbert"], make_feed=partial(fortunes.unpadded_feed, DISTILBERT / "tokenizer.json")
    ),
    "wav2vec2": ZooModel(
        source=WAV2VEC2 / "model.onnx",
        make_feed=recordings.wav2vec2_feed,
        agreement=text_similarity,
        floor=0.97,
    ),
}
