"""The wide front end: Kaldi's 80 log-mel bands at 16 kHz, and their orthonormal DCT."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whovox.models.arrays import Floats

RATE = 16_000
HOP = 160
LENGTH = 400
BANDS = 80
FULL_SCALE = 32_768  # Kaldi reads samples at int16 scale, which keeps quiet speech clear of the floor
BATCH = 56  # frames at a time: their arrays stay in the cache, and too small for malloc to map fresh pages
FLOOR = float(np.finfo(np.float32).eps)


def cosines(size: int) -> Floats:
    """The orthonormal DCT-II: row k is the k-th cosine."""
    rows: Floats = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size) * np.sqrt(2 / size)
    rows[0] /= np.sqrt(2)
    return rows


# Products with DCT and with the filters are made in float64, where the BLAS kernel that a block's size happens to
# select cannot reach the digits that float32 keeps.
DCT = cosines(BANDS)

SINGLE_DCT = DCT.astype(np.float32)
_MEL_POINTS = np.linspace(np.log1p(20 / 700), np.log1p(RATE / 2 / 700), BANDS + 2)
CENTRES_HZ = 700 * np.expm1(_MEL_POINTS[1:-1])


@cache
def _filters(fft_size: int) -> list[tuple[slice, slice, Floats]]:
    """The triangles, 16 bands at a time over just the bins that those touch: (bins, bands, weights)."""
    mel = np.log1p(np.fft.rfftfreq(fft_size, 1 / RATE) / 700)[:, None]
    triangles = np.maximum(1 - np.abs(mel - _MEL_POINTS[1:-1]) / (_MEL_POINTS[1] - _MEL_POINTS[0]), 0)
    groups = []
    for first in range(0, BANDS, 16):
        bins = slice(*mel[:, 0].searchsorted(_MEL_POINTS[[first, first + 17]]))
        groups.append((bins, slice(first, first + 16), triangles[bins, first : first + 16].copy()))
    return groups


@cache
def _window(length: int, fft_size: int) -> Floats:
    return (np.hanning(length) ** 0.85 * FULL_SCALE * fft_size).astype(np.float32)


def log_mel(samples: Floats, length: int = LENGTH) -> Floats:
    """Log band energies (frames, 80) of samples in [-1, 1]: Povey window, no dither, no padding at the ends."""
    if len(samples) < length:
        return np.empty((0, BANDS), np.float32)
    windows = sliding_window_view(np.asarray(samples, np.float32), length)[::HOP]
    bands = np.empty((len(windows), BANDS), np.float32)
    for at in range(0, len(windows), BATCH):
        bands[at : at + BATCH] = _energies(windows[at : at + BATCH])
    return np.log(np.maximum(bands, FLOOR, out=bands), out=bands)


def _energies(windows: Floats) -> Floats:
    count, length = windows.shape
    fft_size = 1 << (length - 1).bit_length()
    # The window is zero at a frame's first sample, which therefore needs no pre-emphasis.
    emphasised = windows[:, :-1] * np.float32(-0.97)
    emphasised += windows[:, 1:]
    emphasised -= windows.sum(axis=1, keepdims=True) * np.float32(0.03 / length)
    frames = np.zeros((count, fft_size), np.float32)
    np.multiply(emphasised, _window(length, fft_size)[1:], out=frames[:, 1:length])
    # norm="forward", which the window's scale undoes, keeps NumPy's FFT in float32.
    squares = np.square(np.fft.rfft(frames, norm="forward").view(np.float32))
    power = (squares[:, ::2] + squares[:, 1::2]).astype(np.float64)
    energies = np.empty((count, BANDS))
    for bins, bands, weights in _filters(fft_size):
        np.matmul(power[:, bins], weights, out=energies[:, bands])
    return energies


def to_cepstra(bands: Floats) -> Floats:
    return (bands @ DCT.T).astype(np.float32)


def to_log_mel(cepstra: Floats) -> Floats:
    """Always given a whole turn, never a block, so float32 will do."""
    return np.asarray(cepstra @ SINGLE_DCT[: cepstra.shape[1]], np.float32)
