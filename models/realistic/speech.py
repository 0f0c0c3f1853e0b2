"""English phonemes, for speech synthesis."""

import json
from functools import cache
from typing import Any

import numpy as np

from ..feeds import Feed, Rng, scaled
from ..sources import HubFile, HubRepository, Source
from .english import pick

PIPER = HubRepository("rhasspy/piper-voices", "787e2bde51f316fdd6727dbe37b765f37c766413")
PIPER_VOICE = HubFile(
    PIPER,
    file="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    sha256="6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
)
PIPER_CONFIG = HubFile(
    PIPER,
    file=f"{PIPER_VOICE.file}.json",
    sha256="141d612cc0a95ed7efc1ca936b845c2364967f2e9217c5dbfcf69fc4d6c65860",
)
# Noise, duration and duration noise: without noise the voice's random operators have no effect.
PIPER_SCALES = (0, 1, 0)
# A stand-in for a voice file. Most random styles make the waveform explode; this one keeps it near +-1.
KOKORO_STYLE_SEED = 22

IPA_WORDS = (
    "ˈoʊld nˈuː bˈɪɡ smˈɔːl ɹˈɛd kwˈɪk hˈæpi ɡɹˈiːn tˈɔːl jˈʌŋ wˈaɪz ʃˈaɪ "  # noqa: RUF001
    "kˈæts dˈɑːɡz bˈɜːdz kˈʊks mˈɛn fˈɪʃ ʃˈiːp kˈɪdz fɹˈɛndz ɡˈiːs bˈɔɪz kˈaʊz "  # noqa: RUF001
    "sˈiː lˈaɪk fˈaɪnd wˈɑːnt tˈeɪk hˈɪɹ nˈiːd ʃˈɛɹ bɹˈɪŋ mˈuːv lˈʌv kˈiːp "  # noqa: RUF001
    "bɹˈɛd wˈɔːɾɚ mjˈuːzɪk bˈʊks ɹˈeɪn ðˈɛm θˈɪŋz ˈæpəlz snˈoʊ mˈɪlk"  # noqa: RUF001
)


@cache
def load_json(source: Source) -> Any:
    return json.loads(source.path().read_text(encoding="utf-8"))


def phonemes(rng: Rng, count: int) -> str:
    text = ""
    while len(text) < count:
        text += " ".join(pick(rng, IPA_WORDS.split()) for _ in range(5)) + ". "
    return text[:count]


def piper_feed(rng: Rng, scale: float) -> Feed:
    """Ids between a start and an end mark, with the blank after each phoneme that Piper was trained on."""
    length = scaled(40, scale, 2)
    symbols = "_".join("^" + phonemes(rng, length))[: length - 1] + "$"
    ids = [load_json(PIPER_CONFIG)["phoneme_id_map"][symbol][0] for symbol in symbols]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([length], np.int64),
        "scales": np.array(PIPER_SCALES, np.float32),
    }


def kokoro_feed(tokenizer: Source, rng: Rng, scale: float) -> Feed:
    vocabulary = load_json(tokenizer)["model"]["vocab"]
    ids = [vocabulary[symbol] for symbol in f"${phonemes(rng, scaled(24, scale))}$"]
    return {
        "input_ids": np.array([ids], np.int64),
        "style": np.random.default_rng(KOKORO_STYLE_SEED).normal(0, 0.15, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
