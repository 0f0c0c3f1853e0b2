"""Speech at 16 kHz: people recorded in Debian's `pocketsphinx-testdata`, and quotations read by espeak-ng."""

import io
import subprocess
import wave
from functools import cache
from pathlib import Path

import numpy as np
from scipy import signal

from ..feeds import Array, Draw, Feed, scaled
from ..sources import FetchError
from .audio import RATE, whisper_log_mel
from .english import pick
from .fortunes import fortunes

CLIPS = Path("/usr/share/pocketsphinx/test/data")
VOICES = ("en-us", "en-gb", "en-gb-x-rp", "en-us+f3", "en-gb+f2", "en-us+m3")
RECORDED_EVERY = 4


def decode_pcm(content: bytes) -> Array:
    return np.asarray(np.frombuffer(content, "<i2") / 2**15)


def decode_wav(content: bytes, rate: int = RATE) -> Array:
    with wave.open(io.BytesIO(content)) as wav:
        samples = decode_pcm(wav.readframes(wav.getnframes()))
        return np.asarray(signal.resample_poly(samples, rate, wav.getframerate()))


@cache
def clips() -> list[Array]:
    decoders = {".wav": decode_wav, ".raw": decode_pcm}
    files = [path for path in sorted(CLIPS.rglob("*")) if path.suffix in decoders]
    if not files:
        raise FetchError("the recordings are missing: apt-get install pocketsphinx-testdata")
    return [decoders[path.suffix](path.read_bytes()) for path in files]


def read_aloud(draw: Draw, voice: str) -> Array:
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(draw.integers(135, 175))]
    text = pick(draw, draw.share(fortunes()))
    try:
        spoken = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    except FileNotFoundError as error:
        raise FetchError("the synthesizer is missing: apt-get install espeak-ng") from error
    return decode_wav(spoken.stdout)


def speech(draw: Draw, seconds: float) -> Array:
    """Speech at some volume over faint noise. Recordings are few, so most inputs are synthesized."""
    length, voice, parts = round(seconds * RATE), pick(draw, VOICES), list[Array]()
    recorded = draw.index % RECORDED_EVERY == 0
    while sum(map(len, parts)) < length:
        parts.append(pick(draw, draw.share(clips())) if recorded else read_aloud(draw, voice))
    audio = np.concatenate(parts)[:length]
    loudness = draw.uniform(0.3, 0.9) / np.abs(audio).max()
    return np.asarray(loudness * audio + draw.normal(0, 0.002, length), np.float32)


def whisper_feed(draw: Draw, scale: float) -> Feed:
    batch = [whisper_log_mel(speech(draw, draw.uniform(10, 25))) for _ in range(scaled(1, scale))]
    return {"input_features": np.stack(batch)}


def wav2vec2_feed(draw: Draw, scale: float) -> Feed:
    audio = speech(draw, 5 * scale)
    return {"input_values": ((audio - audio.mean()) / np.sqrt(audio.var() + 1e-7))[None]}
