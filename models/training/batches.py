"""Training batches: crops of the takes, heard through random noise, microphones and telephone lines."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter, uniform_filter1d

from whovox.models.arrays import Floats
from whovox.models.codec import Codec
from whovox.models.copies import companding_noise
from whovox.models.encoder import network_input
from whovox.models.fbank import BANDS, CENTRES_HZ, DCT, to_cepstra, to_log_mel

MOODS, MOOD_SPREAD = 200, 0.035  # how much higher or lower one person speaks on another day, in log pitch


def pitch_shift(log_ratio: float) -> Floats:
    """A matrix that moves log-mel frames' harmonics, by Lanczos interpolation, and leaves their formants."""
    envelope = np.exp(-0.5 * ((CENTRES_HZ[:, None] - CENTRES_HZ) / 130) ** 2) * np.gradient(CENTRES_HZ)[:, None]
    envelope /= envelope.sum(axis=0)
    resolved = np.interp(CENTRES_HZ, [1500, 2500], [1, 0])  # higher bands are too wide to show harmonics
    sources = np.interp(CENTRES_HZ * np.exp(-log_ratio * resolved), CENTRES_HZ, np.arange(BANDS))
    gaps = np.arange(BANDS)[:, None] - sources
    shift = np.sinc(gaps) * np.sinc(gaps / 3) * (np.abs(gaps) < 3)
    return np.asarray(envelope + (np.eye(BANDS) - envelope) @ (shift / shift.sum(axis=0)), np.float32)


def equaliser(strengths: Floats, rng: np.random.Generator) -> Floats:
    """Log gains (count, 1, bands): broad tilts and humps, with the finer ripple of nearby walls."""
    spread = 9 / (np.arange(BANDS) + 1.0) ** 0.9
    gains: Floats = (rng.standard_normal((len(strengths), BANDS)) * spread * strengths[:, None]) @ DCT
    return gains[:, None].astype(np.float32)


def roll_off(cut_hz: Floats, order: Floats) -> Floats:
    """Log gains (count, 1, bands) of Butterworth filters: low-pass, or high-pass for a negative order."""
    gains: Floats = -np.log1p((CENTRES_HZ / cut_hz[:, None]) ** (2 * order[:, None]))
    return np.maximum(gains, -14)[:, None].astype(np.float32)


class Batches:
    def __init__(self, noises: Floats, codec: Codec, rng: np.random.Generator) -> None:
        self._noises, self._codec, self._rng = noises, codec, rng
        self._moods = np.array([pitch_shift(rng.normal(0, MOOD_SPREAD)) for _ in range(MOODS)])

    def draw(self, voices: Sequence[Floats], voiceless: int, length: int) -> Floats:
        """The network's input for a crop of each voice, then for `voiceless` crops of noise alone."""
        rng, voices = self._rng, [*voices, *[self._noises[None]] * voiceless]
        takes = np.array([rng.integers(len(each)) if rng.random() < 0.8 else 0 for each in voices])
        bands = self._crops([each[take] for each, take in zip(voices, takes, strict=True)], length)
        bands = bands @ rng.choice(self._moods, len(voices))
        narrow = rng.random(len(voices)) < 0.3
        # Measured rooms colour a voice two or three times as much as another day's microphone does.
        colouring = np.minimum(rng.exponential(np.where(takes, 0.9, 0.5)), 3)
        power = self._with_noise(self._mastered(bands), np.where(takes, 0.7, 0.4))
        bands = self._recorded(power, colouring, narrow)
        for at in np.flatnonzero(rng.random(len(voices)) < 0.15):
            marks = np.ones(length, bool)
            bands[at] = to_log_mel(self._codec.decode_all(self._codec.encode(to_cepstra(bands[at]), marks), marks))
        return np.stack([network_input(*crop) for crop in zip(bands, narrow, strict=True)])

    def _crops(self, runs: Sequence[Floats], length: int) -> Floats:
        return np.array([run[self._rng.integers(len(run) - length) :][:length] for run in runs], np.float32)

    def _mastered(self, bands: Floats) -> Floats:
        """Band energies, with the dynamics squeezed or stretched and, for some, what is quiet gated out."""
        rng, power = self._rng, np.exp(bands)
        level = uniform_filter1d(np.log(power.sum(axis=2)), 7, axis=1)
        stretch = (level - level.mean(axis=1, keepdims=True)) * rng.normal(0, 0.12, (len(bands), 1))
        power *= np.exp(stretch, dtype=np.float32)[..., None]
        for at in np.flatnonzero(rng.random(len(bands)) < 0.2):
            floor = np.sort(power[at], axis=0)[int(rng.uniform(0.03, 0.3) * bands.shape[1])]
            smooth = np.abs(uniform_filter(power[at], (5, 3)))
            power[at] *= np.maximum((smooth / (smooth + 3 * floor)) ** 2, 10 ** -rng.uniform(0.6, 2.4))
        return power

    def _with_noise(self, power: Floats, chances: Floats) -> Floats:
        rng, (count, length, _) = self._rng, power.shape
        noise = np.exp(self._crops([self._noises] * count, length) + equaliser(2 * rng.random(len(power)), rng))
        # Signal to noise is measured on the sound itself, so the front end's pre-emphasis is undone.
        flat = (1 / (1.9409 - 1.94 * np.cos(np.pi * CENTRES_HZ / 8000))).astype(np.float32)
        ratio = (power @ flat).mean(axis=1) / (noise @ flat).mean(axis=1)
        snr_db = np.where(rng.random(count) < chances, rng.uniform(5, 30, count), 70)
        noisy: Floats = power + noise * (ratio * 10 ** (-snr_db / 10)).astype(np.float32)[:, None, None]
        return noisy

    def _recorded(self, power: Floats, colouring: Floats, narrow: np.ndarray) -> Floats:
        """Log-mel, from a microphone or a telephone."""
        rng, count = self._rng, len(power)
        telephone = narrow & (rng.random(count) < 0.6)
        low_hz = np.where(telephone, rng.uniform(200, 350, count), np.exp(rng.uniform(np.log(10), np.log(200), count)))
        high_hz = np.where(telephone, rng.uniform(3300, 3800, count), rng.uniform(5000, 16000, count))
        edges = roll_off(low_hz, -rng.uniform(1, 5, count)) + roll_off(high_hz, rng.uniform(4, 16, count))
        power = power * np.exp(equaliser(colouring, rng) + edges)
        power[telephone] += companding_noise(power[telephone], rng) * rng.exponential(1)
        hiss = power.mean(axis=(1, 2)) * 10 ** (-rng.uniform(35, 70, count) / 10)
        bands: Floats = np.log(power + hiss.astype(np.float32)[:, None, None])
        return bands
