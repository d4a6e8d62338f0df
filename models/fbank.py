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
FLOOR = float(np.finfo(np.float32).eps)

# Row k is the k-th cosine. Products with it are made in float64, where the BLAS kernel that a block's size
# happens to select cannot reach the digits that float32 keeps.
DCT = np.cos(np.pi * np.outer(np.arange(BANDS), np.arange(BANDS) + 0.5) / BANDS) * np.sqrt(2 / BANDS)
DCT[0] /= np.sqrt(2)

_MEL_POINTS = np.linspace(np.log1p(20 / 700), np.log1p(RATE / 2 / 700), BANDS + 2)
CENTRES_HZ = 700 * np.expm1(_MEL_POINTS[1:-1])


@cache
def _filters(fft_size: int) -> Floats:
    mel = np.log1p(np.fft.rfftfreq(fft_size, 1 / RATE) / 700)[:, None]
    triangles: Floats = 1 - np.abs(mel - _MEL_POINTS[1:-1]) / (_MEL_POINTS[1] - _MEL_POINTS[0])
    return np.maximum(triangles, 0)


def log_mel(samples: Floats, length: int = LENGTH) -> Floats:
    """Log band energies (frames, 80) of samples in [-1, 1]: Povey window, no dither, no padding at the ends."""
    if len(samples) < length:
        return np.empty((0, BANDS), np.float32)
    samples = np.asarray(samples, np.float32)
    fft_size = 1 << (length - 1).bit_length()
    means = sliding_window_view(samples, length)[::HOP].mean(axis=1, keepdims=True)
    # The window is zero at a frame's first sample, so pre-emphasis can run once over the whole signal.
    emphasised = np.concatenate([samples[:1], samples[1:] - np.float32(0.97) * samples[:-1]])
    frames = np.zeros((len(means), fft_size), np.float32)
    np.subtract(sliding_window_view(emphasised, length)[::HOP], np.float32(0.03) * means, out=frames[:, :length])
    frames[:, :length] *= (np.hanning(length) ** 0.85 * FULL_SCALE * fft_size).astype(np.float32)
    # norm="forward" (undone by the factor above) keeps NumPy's FFT in float32.
    spectrum = np.fft.rfft(frames, norm="forward")
    energies = (spectrum.real**2 + spectrum.imag**2) @ _filters(fft_size)
    bands: Floats = np.log(np.maximum(energies, FLOOR).astype(np.float32))
    return bands


def to_cepstra(bands: Floats) -> Floats:
    return (bands @ DCT.T).astype(np.float32)


def to_log_mel(cepstra: Floats) -> Floats:
    return (cepstra @ DCT[: cepstra.shape[1]]).astype(np.float32)
