import math

import numpy as np
import pytest

from whovox import Whovox
from whovox.models import etsi


def by_the_standard(samples, rate):
    """ES 201 108 followed step by step, sharing nothing with the product."""
    length, shift, size = {8000: (200, 80, 256), 11000: (256, 110, 256), 16000: (400, 160, 512)}[rate]
    signal, last_in, last_out = [], 0.0, 0.0
    for sample in samples:
        last_in, last_out = sample, sample - last_in + 0.999 * last_out
        signal.append(last_out)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (64, rate / 2))
    bins = [round(700 * (10 ** ((low + k * (high - low) / 24) / 2595) - 1) / rate * size) for k in range(25)]
    frames = []
    for start in range(0, len(signal) - length + 1, shift):
        frame = [
            (signal[start + n] - 0.97 * (signal[start + n - 1] if start + n else 0))
            * (0.54 - 0.46 * math.cos(2 * math.pi * n / (length - 1)))
            for n in range(length)
        ]
        magnitude, bands = abs(np.fft.fft(frame, size)), []
        for a, b, c in zip(bins, bins[1:], bins[2:], strict=False):
            total = sum(magnitude[i] * (i - a + 1) / (b - a + 1) for i in range(a, b + 1))
            bands.append(math.log(total + sum(magnitude[i] * (1 - (i - b) / (c - b + 1)) for i in range(b + 1, c + 1))))
        cepstra = [sum(f * math.cos(math.pi * i * (j + 0.5) / 23) for j, f in enumerate(bands)) for i in range(13)]
        frames.append([*cepstra[1:], cepstra[0], math.log(sum(y * y for y in signal[start : start + length]))])
    return np.array(frames)


def features(samples, rate):
    return Whovox(settings={"mfcc.use": "etsi", "mfcc.rate": rate}).features(samples, rate)


@pytest.mark.parametrize("rate", [8000, 11000, 16000])
def test_frames_follow_the_standard(rate):
    samples = (np.random.default_rng(0).normal(300, 2000, rate // 4)).astype(np.int16)
    np.testing.assert_allclose(features(samples, rate), by_the_standard(samples.tolist(), rate), atol=1e-4)


def test_filters_peak_at_the_standards_bins():
    centres = etsi.filter_bank(8000, 256).argmax(axis=0)
    assert [*centres[:4], centres[-1]] == [4, 6, 8, 11, 117]


def test_silence_lies_on_the_floor():
    frames = features(np.zeros(800), 8000)
    np.testing.assert_allclose(frames[:, 12:], [[-50 * 23, -50]] * 8)
