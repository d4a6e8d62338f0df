"""The encoder's training material as log-mel frames: each voice at several speeds, dry and in several rooms."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d

from whovox.models.arrays import Floats, Mask
from whovox.models.fbank import HOP, LENGTH, RATE, log_mel
from whovox.models.training import sounds

SPEEDS = (1.0, 0.92, 1.08, 0.85, 1.16)
PIECE = 3 * RATE  # each piece of a recording is played in a room of its own


def _loud(bands: Floats, margin: int) -> Mask:
    """The frames within `margin` of one that stands out from the pauses."""
    power = np.log(np.exp(bands).sum(axis=1))
    quiet, loud = np.percentile(power, [10, 95])
    near: Mask = maximum_filter1d(power > quiet + 0.2 * (loud - quiet), 2 * margin + 1)
    return near


def without_pauses(samples: Floats) -> Floats:
    keep = np.repeat(_loud(log_mel(samples), 6), HOP)
    return samples[LENGTH // 2 :][: len(keep)][keep[: len(samples) - LENGTH // 2]]


def takes(samples: Floats, rooms: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """One voice as (takes, frames, bands), the dry take first. A voice with little speech gets more rooms."""
    pieces = np.array_split(samples, max(1, len(samples) // PIECE))
    wet = [
        np.concatenate([sounds.in_room(piece, sounds.one_of(rooms, rng)) for piece in pieces])
        for _ in range(4 if len(samples) < 20 * RATE else 2)
    ]
    return np.stack([log_mel(take) for take in (samples, *wet)]).astype(np.float16)


def noises(recordings: Sequence[Floats], rooms: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """Everything that is not speech, as one run of frames: the recordings at three speeds, hiss and tones."""
    played = [sounds.at_speed(samples, speed) for samples in recordings for speed in (1, 0.75, 1.3)]
    played += [sounds.in_room(samples, sounds.one_of(rooms, rng)) for samples in played[::2]]
    played += [make(4 * RATE, rng) for make in (sounds.coloured_noise, sounds.tones) for _ in range(250)]
    bands: Floats = np.concatenate([log_mel(samples) for samples in played])
    return np.asarray(bands[bands.max(axis=1) > 5], np.float16)  # clips are padded with digital silence
