"""Training batches: crops of the takes, heard through random noise, microphones and telephone lines."""

from collections.abc import Sequence

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.background import Codec, through
from whovox.models.encoder import network_input
from whovox.models.fbank import BANDS, CENTRES_HZ, DCT, to_cepstra, to_log_mel


def equaliser(count: int, strength: float, rng: np.random.Generator) -> Floats:
    """Log gains (count, 1, bands): broad tilts and humps, with the finer ripple of nearby walls."""
    spread = 9 / (np.arange(BANDS) + 1.0) ** 0.9
    gains = (rng.standard_normal((count, BANDS)) * spread * rng.uniform(0, strength, (count, 1))) @ DCT
    return gains[:, None].astype(np.float32)


def roll_off(cut_hz: Floats, order: Floats) -> Floats:
    """Log gains (count, 1, bands) of Butterworth filters: low-pass, or high-pass for a negative order."""
    gains: Floats = -np.log1p((CENTRES_HZ / cut_hz[:, None]) ** (2 * order[:, None]))
    return np.maximum(gains, -14)[:, None].astype(np.float32)


def _crop(frames: Floats, length: int, rng: np.random.Generator) -> Floats:
    return frames[rng.integers(len(frames) - length) :][:length]


def draw(
    voices: Sequence[Floats], voiceless: int, length: int, noises: Floats, codec: Codec, rng: np.random.Generator
) -> Floats:
    """The network's input for a crop of each voice, then for `voiceless` crops of noise alone."""
    count = len(voices) + voiceless
    takes = [takes[rng.integers(1, len(takes)) if rng.random() < 0.5 else 0] for takes in voices]
    bands = np.array([_crop(frames, length, rng) for frames in takes + [noises] * voiceless], np.float32)
    noise = np.array([_crop(noises, length, rng) for _ in range(count)], np.float32)
    power, noise = np.exp(bands), np.exp(noise + equaliser(count, 2, rng))

    # Signal to noise is measured on the sound itself, so the front end's pre-emphasis is undone.
    flat = (1 / (1.9409 - 1.94 * np.cos(np.pi * CENTRES_HZ / 8000))).astype(np.float32)
    ratio = (power @ flat).mean(axis=1) / (noise @ flat).mean(axis=1)
    snr_db = np.where(rng.random(count) < 0.55, rng.uniform(5, 30, count), 70)
    power += noise * (ratio * 10 ** (-snr_db / 10)).astype(np.float32)[:, None, None]

    narrow = rng.random(count) < 0.25
    telephone = narrow & (rng.random(count) < 0.6)
    low_hz = np.where(telephone, rng.uniform(200, 350, count), np.exp(rng.uniform(np.log(10), np.log(200), count)))
    high_hz = np.where(telephone, rng.uniform(3300, 3800, count), rng.uniform(5000, 16000, count))
    gains = equaliser(count, 1.0, rng)
    gains += roll_off(low_hz, -rng.uniform(1, 5, count)) + roll_off(high_hz, rng.uniform(4, 16, count))
    power *= np.exp(gains)
    hiss = power.mean(axis=(1, 2)) * 10 ** (-rng.uniform(35, 70, count) / 10)
    bands = np.log(power + hiss.astype(np.float32)[:, None, None])
    for at in np.flatnonzero(rng.random(count) < 0.5):
        bands[at] = to_log_mel(through(codec, to_cepstra(bands[at]), np.ones(length, bool)))
    return np.stack([network_input(*crop) for crop in zip(bands, narrow, strict=True)])
