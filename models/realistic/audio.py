"""Speech spoken by the Piper voice, for models that listen."""

import numpy as np
from scipy import signal

from ..feeds import Array, Feed, Rng, scaled
from ..sources import HubRepository, Source
from .originals import load_session
from .speech import PIPER_CONFIG, PIPER_VOICE, load_json, piper_feed

RATE = 16000
VAD_CHUNK, VAD_CONTEXT = 512, 64
MEL_BANDS, MEL_WINDOW, MEL_HOP, MEL_FRAMES = 80, 400, 160, 3000
WHISPER_TINY = HubRepository("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af")
# Start of transcript, English, transcribe, no timestamps.
WHISPER_PROMPT = (50258, 50259, 50359, 50363)


def utterance(rng: Rng) -> Array:
    (waveform,) = load_session(PIPER_VOICE).run(None, piper_feed(rng, 2))
    voice_rate = load_json(PIPER_CONFIG)["audio"]["sample_rate"]
    speech = signal.resample_poly(waveform.ravel(), RATE, voice_rate)
    return np.asarray(speech + rng.normal(0, 0.002, speech.shape), np.float32)


def vad_feed(detector: Source, rng: Rng, scale: float) -> Feed:
    """A chunk from the middle of a stream, with the state that the chunks before it left."""
    speech = utterance(rng)
    audio = np.stack([np.roll(speech, shift) for shift in rng.integers(len(speech), size=scaled(1, scale))])
    feed: Feed = {"state": np.zeros((2, len(audio), 128), np.float32), "sr": np.array(RATE, np.int64)}
    for start in range(0, 8 * VAD_CHUNK, VAD_CHUNK):
        if start:
            _, feed["state"] = load_session(detector).run(None, feed)
        feed["input"] = audio[:, start : start + VAD_CONTEXT + VAD_CHUNK].copy()
    return feed


def mel_filters(bands: int, window: int) -> Array:
    """Slaney's filters: triangles of equal area, evenly spaced below 1 kHz and logarithmically above."""
    knee, log_step = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(RATE / 2 / 1000) / log_step, bands + 2)
    edges = np.where(mels < knee, 1000 * mels / knee, 1000 * np.exp(log_step * (mels - knee)))
    bins = np.fft.rfftfreq(window, 1 / RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(bins, corners, [0, 2 / np.ptp(corners), 0]) for corners in triangles])


def spectrogram(audio: Array, window: Array, hop: int) -> Array:
    """Complex frames, centred on every `hop`-th sample."""
    padded = np.pad(audio, len(window) // 2, mode="reflect")
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, len(window))[::hop] * window)


def whisper_log_mel(audio: Array) -> Array:
    padded = np.pad(audio, (0, MEL_FRAMES * MEL_HOP - len(audio)))
    power = np.abs(spectrogram(padded, signal.get_window("hann", MEL_WINDOW), MEL_HOP)[:MEL_FRAMES]) ** 2
    log_mel = np.log10(np.maximum(mel_filters(MEL_BANDS, MEL_WINDOW) @ power.T, 1e-10))
    return np.asarray((np.maximum(log_mel, log_mel.max() - 8) + 4) / 4, np.float32)


def whisper_feed(rng: Rng, scale: float) -> Feed:
    features = np.stack([whisper_log_mel(utterance(rng)) for _ in range(scaled(1, scale))])
    ids = np.array([WHISPER_PROMPT] * len(features), np.int64)
    return {"input_features": features, "decoder_input_ids": ids, "decoder_attention_mask": np.ones_like(ids)}
