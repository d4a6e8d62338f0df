import kaldi_native_fbank as knf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, signal

from whovox.models import fbank

NOISE = np.random.default_rng(0).normal(0, 0.02, 24_000)
SOUND = (signal.lfilter([1], [1, -1.6, 0.8], NOISE) * np.hanning(len(NOISE)) + 0.01).astype(np.float32)


@pytest.mark.parametrize("milliseconds", [20, 25, 40])
def test_matches_kaldi(milliseconds):
    options = knf.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.frame_length_ms = milliseconds
    options.mel_opts.num_bins = fbank.BANDS
    kaldi = knf.OnlineFbank(options)
    kaldi.accept_waveform(fbank.RATE, (SOUND * fbank.FULL_SCALE).tolist())
    expected = np.array([kaldi.get_frame(index) for index in range(kaldi.num_frames_ready)])
    np.testing.assert_allclose(fbank.log_mel(SOUND, milliseconds * 16), expected, atol=5e-3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(first=st.integers(0, 70), count=st.integers(1, 70))
def test_frames_do_not_depend_on_the_block_they_arrive_in(first, count):
    block = SOUND[first * fbank.HOP :][: (count - 1) * fbank.HOP + fbank.LENGTH]
    whole = fbank.to_cepstra(fbank.log_mel(SOUND))
    np.testing.assert_array_equal(fbank.to_cepstra(fbank.log_mel(block)), whole[first : first + count])


def test_silence_sits_on_the_floor_and_a_scrap_has_no_frames():
    np.testing.assert_allclose(fbank.log_mel(np.zeros(800)), np.full((3, 80), np.log(fbank.FLOOR)), rtol=1e-6)
    assert fbank.log_mel(SOUND[:399]).shape == (0, 80)


def test_cepstra_are_the_orthonormal_dct_and_give_the_bands_back():
    bands = fbank.log_mel(SOUND)
    np.testing.assert_allclose(fbank.to_cepstra(bands), fft.dct(bands, norm="ortho"), atol=1e-3)
    np.testing.assert_allclose(fbank.to_log_mel(fbank.to_cepstra(bands)), bands, atol=1e-4)
