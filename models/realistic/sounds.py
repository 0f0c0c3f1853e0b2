"""Noisy speech and music, for models that rate, clean or transcribe sound."""

import numpy as np
from scipy import signal

from ..feeds import Array, Draw, Feed, Rng, scaled
from ..sources import Source
from .audio import mel_filters, spectrogram
from .originals import outputs
from .recordings import speech

MOS_SECONDS = 9.01
MUSIC_RATE, MUSIC_WINDOW = 22050, 43844
GTCRN_CACHES = {
    "conv_cache": (2, 1, 16, 16, 33),
    "tra_cache": (2, 3, 1, 1, 16),
    "inter_cache": (2, 1, 33, 16),
}


def noisy_speech(draw: Draw, seconds: float) -> Array:
    """Over hiss or rumble that is 0 to 30 dB quieter."""
    clean = speech(draw, seconds)
    noise = signal.lfilter([1], [1, -draw.uniform(0, 0.98)], draw.standard_normal(len(clean)))
    gain = clean.std() / noise.std() * 10 ** (-draw.uniform(0, 30) / 20)
    return np.asarray((clean + gain * noise).clip(-1, 1), np.float32)


def wakeword_feed(melspectrogram: Source, draw: Draw, scale: float) -> Feed:
    """Windows of 76 frames, of audio in the range of 16 bits."""
    windows = []
    for _ in range(scaled(1, scale)):
        (frames,) = outputs(melspectrogram, {"input": 2**15 * speech(draw, 3)[None]}).values()
        start = draw.integers(frames.shape[2] - 76)
        windows.append(frames[0, 0, start : start + 76, :, None] / 10 + 2)
    return {"input_1": np.stack(windows)}


def dnsmos_feed(draw: Draw, scale: float) -> Feed:
    return {"input_1": np.stack([noisy_speech(draw, MOS_SECONDS) for _ in range(scaled(1, scale))])}


def dnsmos_mel_feed(draw: Draw, scale: float) -> Feed:
    batch = []
    for audio in dnsmos_feed(draw, scale)["input_1"]:
        power = np.abs(spectrogram(audio, signal.get_window("hann", 321), 160)[:900]) ** 2
        mel = power @ mel_filters(120, 321).T
        batch.append(10 * np.log10(np.maximum(mel / mel.max(), 1e-8)) / 40 + 1)
    return {"input_1": np.array(batch, np.float32)}


def gtcrn_feed(enhancer: Source, draw: Draw, scale: float) -> Feed:
    """A frame from the middle of a stream, with the state that the frames before it left."""
    frames = spectrogram(noisy_speech(draw, 2), np.hanning(512) ** 0.5, 256)[: draw.integers(30, 120)]
    feed: Feed = {name: np.zeros(shape, np.float32) for name, shape in GTCRN_CACHES.items()}
    for frame in frames:
        if "mix" in feed:
            results = outputs(enhancer, feed)
            feed = {name: results[f"{name}_out"] for name in GTCRN_CACHES}
        feed["mix"] = np.stack([frame.real, frame.imag], axis=-1)[None, :, None].astype(np.float32)
    return feed


def pitch_feed(draw: Draw, scale: float) -> Feed:
    lowest, highest = np.array(46.875, np.float32), np.array(2093.75, np.float32)
    return {"audio": speech(draw, 5 * scale)[None], "fmin": lowest, "fmax": highest}


def music(rng: Rng) -> Array:
    """Overlapping plucked notes, whose higher partials fade sooner."""
    times, partials = np.arange(MUSIC_WINDOW) / MUSIC_RATE, np.arange(1, 9)[:, None]
    audio = rng.normal(0, 0.01, MUSIC_WINDOW)
    for _ in range(rng.integers(4, 10)):
        age = (times - rng.uniform(0, 1.7)).clip(0)
        frequency = 440 * 2 ** (rng.integers(-24, 13) / 12)
        strengths = np.exp(-age * partials * rng.uniform(0.7, 2)) / partials ** rng.uniform(1, 2)
        audio += rng.uniform(0.4, 1) * (strengths * np.sin(2 * np.pi * frequency * partials * age)).sum(
            axis=0
        )
    return np.asarray(0.8 * audio / np.abs(audio).max(), np.float32)


def music_feed(rng: Rng, scale: float) -> Feed:
    return {"serving_default_input_2:0": np.stack([music(rng) for _ in range(scaled(1, scale))])[..., None]}
