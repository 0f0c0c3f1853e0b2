"""Inputs of optimum's decoders, with the caches that the original model fills."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..exports import OptimumExport
from ..feeds import Array, Draw, Feed, FeedSource, scaled
from ..sources import Source
from .fortunes import running_text
from .originals import load_session, outputs

PAST, PRESENT = "past_key_values.", "present."
PROMPT_EVERY = 4


def empty_cache(decoder: Source, batch: int) -> Feed:
    return {
        cache.name: np.zeros((batch, cache.shape[1], 0, cache.shape[3]), np.float32)
        for cache in load_session(decoder).get_inputs()
        if cache.name.startswith(PAST)
    }


def filled_cache(results: Feed) -> Feed:
    return {name.replace(PRESENT, PAST): value for name, value in results.items() if name.startswith(PRESENT)}


@dataclass(frozen=True)
class Decoder(ABC):
    export: OptimumExport

    @abstractmethod
    def prompt_feed(self, draw: Draw, scale: float) -> Feed:
        """The first call, with an empty cache."""

    @abstractmethod
    def step_feed(self, draw: Draw, scale: float) -> Feed:
        """A later call: one token, and the cache of those before it."""

    def usage(self) -> FeedSource:
        """Prompts and steps, of many lengths."""

        def make_feed(draw: Draw, scale: float) -> Feed:
            # The prompt moves within each round, or it would always fall on a recording.
            turn, position = divmod(draw.index, PROMPT_EVERY)
            call = self.prompt_feed if position == turn % PROMPT_EVERY else self.step_feed
            return call(draw, scale * draw.uniform(0.1, 1.5))

        return FeedSource(make_feed=make_feed)


@dataclass(frozen=True)
class LanguageModel(Decoder):
    """Continues `length` tokens of English."""

    length: int = 128

    @property
    def source(self) -> Source:
        return self.export / "model.onnx"

    def prompt_feed(self, draw: Draw, scale: float) -> Feed:
        return self.call(self.text(draw, scale)[:, :-1], 0, empty_cache(self.source, 1))

    def step_feed(self, draw: Draw, scale: float) -> Feed:
        ids = self.text(draw, scale)
        cache = filled_cache(outputs(self.source, self.call(ids[:, :-1], 0, empty_cache(self.source, 1))))
        return self.call(ids, ids.shape[1] - 1, cache)

    def text(self, draw: Draw, scale: float) -> Array:
        return running_text(self.export / "tokenizer.json", draw, scaled(self.length, scale) + 1)

    @staticmethod
    def call(ids: Array, cached: int, cache: Feed) -> Feed:
        positions = np.arange(cached, ids.shape[1], dtype=np.int64)[None]
        return {
            "input_ids": ids[:, cached:],
            "attention_mask": np.ones_like(ids),
            "position_ids": positions,
        } | cache


@dataclass(frozen=True)
class MergedDecoder(Decoder):
    """Decodes greedily from an encoder's output. A step comes after `steps` tokens have been generated."""

    encoder_feed: Callable[[Draw, float], Feed]
    prompt: tuple[int, ...]
    steps: int = 12

    @property
    def encoder(self) -> Source:
        return self.export / "encoder_model.onnx"

    @property
    def source(self) -> Source:
        return self.export / "decoder_model_merged.onnx"

    def prompt_feed(self, draw: Draw, scale: float) -> Feed:
        encoded = self.encoder_feed(draw, 1)
        (states,) = outputs(self.encoder, encoded).values()
        mask = {"encoder_attention_mask": encoded["attention_mask"]} if "attention_mask" in encoded else {}
        return {
            "input_ids": np.array([self.prompt] * len(states), np.int64),
            "encoder_hidden_states": states,
            **mask,
            **empty_cache(self.source, len(states)),
            "use_cache_branch": np.array([False]),
        }

    def step_feed(self, draw: Draw, scale: float) -> Feed:
        feed = self.prompt_feed(draw, scale)
        for step in range(scaled(self.steps, scale)):
            results = outputs(self.source, feed)
            # Only the first call computes the cache of cross-attention; later ones return placeholders.
            feed |= {
                name: value
                for name, value in filled_cache(results).items()
                if step == 0 or ".decoder." in name
            }
            feed |= {"input_ids": results["logits"][:, -1:].argmax(-1), "use_cache_branch": np.array([True])}
        return feed
