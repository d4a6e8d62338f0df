"""Which channels of a recording carry different parties, judged by how their loudness moves in a few bands."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whovox.models.arrays import Floats, Mask

STEP_S = 0.04
EDGES_HZ = (300, 700, 1300, 2200, 3400)  # what both a telephone and a good microphone have
PEAK_STEPS = 3  # anything shorter is a click
AUDIBLE_DB = 8.0  # above a channel's own noise
LOUD_DB = -20.0  # against a channel's own peak
SILENT_DB = -40.0  # against the loudest channel
OWN_DB = 6.0  # a sound this much louder than in another channel, each against its peak, is this channel's own
OWN_SHARE, OWN_STEPS = 0.1, 4  # of a channel's loud sounds: with fewer of its own, it is no party
BETTER_DB = 3.0  # what a higher channel must gain for it to be listened to
CLEAN_DB = 40.0  # a peak this far above the noise is as good as any
LONGEST_DELAY, LONGEST_ECHO = 25, 12  # steps by which a copy, or an echo, may come late
ECHO_DB = 7.0  # the least by which an echo is weaker than the sound
FOLLOWING = 0.3  # the correlation, beyond what chance gives, that tells an echo from someone who speaks softly
DECAY_DB = 3.0  # in each step, as in a room that rings for 0.8 s
SYLLABLE = 6  # steps


def steps_in(count: int, rate: int) -> int:
    return round(count / (rate * STEP_S))


def loudness(samples: Floats, rate: int) -> Floats:
    """Power in dB, shaped (channels, bands, steps), of samples shaped (count, channels)."""
    size, steps = round(rate * STEP_S), steps_in(len(samples), rate)
    signal = np.zeros((samples.shape[1], steps * size), np.float32)
    signal[:, : len(samples)] = samples[: steps * size].T
    spectra = np.fft.rfft(signal.reshape(len(signal), steps, size) * (np.hanning(size) / size).astype(np.float32))
    bands = [spectra[..., low:high] for low, high in pairwise(round(hz * STEP_S) for hz in EDGES_HZ)]
    levels: Floats = 10 * np.log10(np.stack([(abs(band) ** 2).sum(axis=2) for band in bands], axis=1) + 1e-14)
    return levels


def parties(levels: Floats) -> list[list[int]]:
    """The channels that carry each party, the best to listen to first. Silence and steady noise are in none."""
    if levels.shape[2] < SYLLABLE:
        return []
    floor, peak = _floor_and_peak(levels)
    top = np.where(peak - floor > AUDIBLE_DB, peak, -np.inf).max(axis=(1, 2))
    merit = top + 2 * np.minimum((peak - floor).max(axis=(1, 2)), CLEAN_DB)
    groups: list[list[int]] = []
    for channel in np.flatnonzero(top > top.max() + SILENT_DB).tolist():
        if group := next((group for group in groups if not _differ(levels[[group[0], channel]])), None):
            group.insert(0 if merit[channel] > merit[group[0]] + BETTER_DB else len(group), channel)
        else:
            groups.append([channel])
    return sorted(groups)


def echoes(levels: Floats) -> Mask:
    """For each party's channel, the steps in which it has nothing but an echo of the others."""
    muted, power = np.zeros(levels.shape[::2], bool), levels.max(axis=1)
    if len(levels) == 1:
        return muted
    power -= _floor_and_peak(power)[1]
    own, recent = _lately(power, SYLLABLE), _lately(power, SYLLABLE + LONGEST_ECHO)
    for channel in range(len(power)):
        others = np.delete(recent, channel, axis=0).max(axis=0)
        listening = (others > LOUD_DB / 2) & (own[channel] < others - ECHO_DB)
        if _follows(levels[channel], np.delete(levels, channel, axis=0).max(axis=0), listening):
            leak = np.median((own[channel] - others)[listening])
            speaking = others > recent[channel] - ECHO_DB  # and not merely echoing this channel
            muted[channel] = speaking & (own[channel] < others + min(leak + ECHO_DB, -ECHO_DB))
    return muted


def silenced(samples: Floats, muted: Mask) -> Floats:
    """One channel's samples, faded out in the steps that are marked."""
    if not muted.any():
        return samples
    gain = np.interp(np.linspace(-0.5, len(muted) - 0.5, len(samples)), np.arange(len(muted)), ~muted)
    return samples * gain.astype(np.float32)


def _floor_and_peak(levels: Floats) -> tuple[Floats, Floats]:
    """The level of the noise and of the loudest sounds, along the last axis."""
    ordered = np.sort(levels)
    floor = ordered[..., [ordered.shape[-1] // 10]]
    outliers = np.maximum((ordered > floor + AUDIBLE_DB).sum(axis=-1, keepdims=True) // 100, PEAK_STEPS)
    return floor, np.take_along_axis(ordered, -outliers, axis=-1)


def _differ(pair: Floats) -> bool:
    """Whether each of two channels has sounds that the other cannot account for."""
    pair = _aligned(pair)
    floor, peak = _floor_and_peak(pair)
    in_both = (peak - floor).min(axis=(0, 2)) > AUDIBLE_DB
    pair, floor = (pair - peak)[:, in_both], (floor - peak)[:, in_both]
    loud = pair > np.maximum(floor + AUDIBLE_DB, LOUD_DB)
    own = loud & (pair > _ringing(pair)[::-1] + OWN_DB)
    often = own.sum(axis=(1, 2)) >= OWN_SHARE * loud.sum(axis=(1, 2))
    return bool(often.all() and own.any(axis=1).sum(axis=1).min() >= OWN_STEPS)


def _aligned(pair: Floats) -> Floats:
    """The pair with any delay between them taken out. Onsets are matched, as they survive a room."""
    reach = min(LONGEST_DELAY, pair.shape[2] // 3)
    first, second = np.diff(np.maximum(pair - _floor_and_peak(pair)[1], LOUD_DB).mean(axis=1)).clip(0)
    lag = int(np.correlate(np.pad(second, reach), first).argmax()) - reach
    count = pair.shape[2] - abs(lag)
    return np.stack([pair[0, :, max(0, -lag) :][:, :count], pair[1, :, max(0, lag) :][:, :count]])


def _follows(echo: Floats, sound: Floats, steps: Mask) -> bool:
    """Whether, in these steps, one channel rises and falls as another did a moment before."""
    at = np.flatnonzero(steps[LONGEST_ECHO + 2 :]) + LONGEST_ECHO
    if len(at) < 2 * SYLLABLE:
        return False
    at = at[:: 1 + len(at) // 1000]
    moves = (echo[:, at + 2] - echo[:, at]).clip(-15, 15).ravel()
    earlier = at - np.arange(LONGEST_ECHO + 1)[:, None]
    causes = (sound[:, earlier + 2] - sound[:, earlier]).clip(-15, 15).transpose(1, 0, 2).reshape(len(earlier), -1)
    least = FOLLOWING + 1.5 / np.sqrt(len(at))
    return bool((causes @ moves > least * np.linalg.norm(causes, axis=1) * np.linalg.norm(moves)).any())


def _ringing(levels: Floats) -> Floats:
    """The most that each sound could bring about in another microphone: a step early, and dying away slowly."""
    ramp = DECAY_DB * np.arange(levels.shape[2])
    rung: Floats = np.maximum.accumulate(levels + ramp, axis=2) - ramp
    rung[..., :-1] = np.maximum(rung[..., :-1], rung[..., 1:])
    return rung


def _lately(power: Floats, steps: int) -> Floats:
    """The highest level in the steps up to each one."""
    padded = np.pad(power, ((0, 0), (steps - 1, 0)), "edge")
    highest: Floats = sliding_window_view(padded, power.shape[1], axis=1).max(axis=1)
    return highest
