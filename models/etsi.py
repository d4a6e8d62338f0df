"""The ETSI ES 201 108 front end."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whovox.models.arrays import Floats

FRAMING = {8_000: (200, 80), 11_000: (256, 110), 16_000: (400, 160)}  # rate: frame length and shift
BANDS = 23
FULL_SCALE = 32_768
LOG_FLOOR = -50


@cache
def filter_bank(rate: int, fft_size: int) -> Floats:
    """Triangles (bins, 23) between 25 bins that are evenly spaced in mel from 64 Hz to half the rate."""
    hertz = 700 * np.expm1(np.linspace(np.log1p(64 / 700), np.log1p(rate / 2 / 700), BANDS + 2))
    edges = np.rint(hertz / rate * fft_size)
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(fft_size // 2 + 1)[:, None]
    rising, falling = (bins - low + 1) / (centre - low + 1), 1 - (bins - centre) / (high - centre + 1)
    weights: Floats = np.maximum(np.minimum(rising, falling), 0)
    return weights


def remove_offset(samples: Floats, state: Floats) -> tuple[Floats, Floats]:
    """y[n] = x[n] - x[n-1] + 0.999 y[n-1] at int16 scale, with the filter's state to carry to the next call."""
    from scipy.signal import lfilter

    filtered, state = lfilter([1, -1], [1, -0.999], samples.astype(np.float64) * FULL_SCALE, zi=state)
    return filtered, state


def analyse(signal: Floats, rate: int, length: int, cepstra: int) -> tuple[Floats, Floats]:
    """Frames of c1..cN, c0 and logE, and the power of each in dB after pre-emphasis and windowing.

    `signal` is free of offset and starts one sample early, for pre-emphasis to look back on.
    """
    hop = FRAMING[rate][1]
    fft_size = 1 << (length - 1).bit_length()
    plain = sliding_window_view(signal[1:], length)[::hop]
    windowed = sliding_window_view(signal[1:] - 0.97 * signal[:-1], length)[::hop] * np.hamming(length)
    bands = _log(np.abs(np.fft.rfft(windowed, fft_size)) @ filter_bank(rate, fft_size))
    orders = [*range(1, cepstra + 1), 0]
    cosines = np.cos(np.pi * np.outer(np.arange(BANDS) + 0.5, orders) / BANDS)
    frames = np.column_stack([bands @ cosines, _log(np.vecdot(plain, plain))])
    power = _log(np.vecdot(windowed, windowed) / (length * FULL_SCALE**2)) * 10 / np.log(10)
    return frames.astype(np.float32), power.astype(np.float32)


def _log(values: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(values, np.exp(LOG_FLOOR)))
    return logs


def to_log_mel(frames: Floats) -> Floats:
    """The 23 log band magnitudes, as smooth as the cepstra leave them."""
    orders = np.arange(1, frames.shape[1] - 1)
    cosines = np.cos(np.pi * np.outer(orders, np.arange(BANDS) + 0.5) / BANDS)
    bands: Floats = (frames[:, -2:-1] + 2 * frames[:, :-2] @ cosines) / BANDS
    return bands
