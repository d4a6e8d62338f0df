"""Speech as it would have been heard by telephone or from afar, worked out in the band energies."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Floats
from whovox.models.speech import FRAME_S, Speech
from whovox.models.transform import HISS

_HZ = fbank.CENTRES_HZ
_LINE = np.maximum(1 / (1 + (300 / _HZ) ** 8 + (_HZ / 3400) ** 48), 1e-5)
_WHITE = np.exp(HISS)


def companding_noise(power: Floats, rng: np.random.Generator) -> Floats:
    """What µ-law or A-law adds to band energies (..., frames, bands): white noise that follows the level."""
    level = (power / _WHITE).mean(axis=-1, keepdims=True)
    return np.asarray(3e-4 * level * _WHITE * (_HZ < 4000) * rng.gamma(3, 1 / 3, power.shape), np.float32)


def narrowed_cohort(cohort: Iterable[Speech]) -> Iterator[Speech]:
    """Limited to the telephone band. Every other speaker is heard on a line, and the rest as in an 8 kHz file."""
    rng = np.random.default_rng(0)
    for at, speech in enumerate(cohort):
        if at % 2:
            power = np.exp(speech.bands, dtype=float) * _LINE
            yield _with_power(speech, power + companding_noise(power, rng)).narrowed
        else:
            yield speech.narrowed


def with_far_copies(cohort: Iterable[Speech]) -> Iterator[Speech]:
    """Each speaker, and then the same in some room: every frame rings on, over steady noise."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    for speech in cohort:
        power, decay = np.exp(speech.bands, dtype=float), 10 ** (-6 * FRAME_S / rng.uniform(0.2, 0.9))
        tail = lfilter([0, 1 - decay], [1, -decay], power, axis=0) * rng.gamma(4, 1 / 4, power.shape)
        hiss = power.mean() * np.exp(np.linspace(-1, 1, fbank.BANDS) * rng.normal()) * rng.gamma(4, 1 / 4, power.shape)
        power += tail * 10 ** rng.uniform(-0.5, 1) + hiss * 10 ** -rng.uniform(1.5, 4)
        copy = _with_power(speech, power)
        yield from (speech, copy.narrowed if speech.limited else copy)


def _with_power(speech: Speech, power: Floats) -> Speech:
    return replace(speech, frames=fbank.to_cepstra(np.log(power))[:, : speech.frames.shape[1]], limited=False)
