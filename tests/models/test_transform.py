import contextlib

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from whovox.models import fbank
from whovox.models.background import BUNDLED, load_arrays
from whovox.models.codec import PACKET_FRAMES, packets
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.transform import Transform, train

TABLES = load_arrays(BUNDLED / "wide" / "transform.npz")
CODEC = Transform(TABLES)


@pytest.fixture(scope="module")
def samples(shared):
    speech, _ = soundfile.read(min((shared / "speech" / "eval").glob("*/enroll.opus")), 96_240)
    return speech + np.random.default_rng(0).normal(0, 3e-4, len(speech))  # hiss, for the clip holds digital silence


def carry(codec, frames):
    speech = np.ones(len(frames), bool)
    return codec.decode_all(codec.encode(frames, speech), speech)


def through(bands, codec=CODEC):
    return fbank.to_log_mel(carry(codec, fbank.to_cepstra(bands)))


def error(bands, codec=CODEC):
    return np.mean((through(bands, codec) - bands) ** 2)


@pytest.mark.parametrize("bits", [16, 23.5, 47, 96, 640])
def test_no_packet_exceeds_its_rate_which_the_decoder_need_not_be_told(samples, bits):
    codec, frames = Transform(TABLES, bits), fbank.to_cepstra(fbank.log_mel(samples))[100:]
    for count in range(1, PACKET_FRAMES + 1):
        speech = np.arange(count) % 20 < 9
        [payload] = codec.encode(frames[:count], speech)
        assert 8 * len(payload) <= bits * count
        assert codec.decode(payload, speech).shape == (count, 80)
        np.testing.assert_array_equal(CODEC.decode(payload, speech), codec.decode(payload, speech))


def test_a_packet_is_the_same_whichever_others_are_coded_with_it(samples):
    frames = fbank.to_cepstra(fbank.log_mel(np.tile(samples, 3)))
    speech = np.arange(len(frames)) % 70 < 50
    alone = [payload for rows in packets(len(frames)) for payload in CODEC.encode(frames[rows], speech[rows])]
    assert len(alone) == 38
    assert CODEC.encode(frames, speech) == alone


def test_more_bits_are_more_faithful(samples):
    errors = [error(fbank.log_mel(samples), Transform(TABLES, bits)) for bits in (24, 47, 96, 300)]
    assert errors == sorted(errors, reverse=True)
    assert errors[1] < 0.7
    assert errors[3] < 0.1


@pytest.mark.parametrize("gain", [0.002, 0.1, 30])
def test_level_makes_no_difference(samples, gain):
    assert error(fbank.log_mel(samples * gain)) == pytest.approx(error(fbank.log_mel(samples)), rel=0.04)


def test_narrowband_stays_visibly_empty_and_its_bits_go_to_the_rest(samples):
    wide, narrow = map(fbank.log_mel, (samples, soxr.resample(soxr.resample(samples, 16_000, 8000), 8000, 16_000)))
    empty, kept = fbank.CENTRES_HZ > 4400, fbank.CENTRES_HZ < 3400
    assert through(narrow)[:, empty].max() < narrow.max() - 12 < through(wide)[:, empty].max()
    assert np.mean((through(narrow) - narrow)[:, kept] ** 2) < np.mean((through(wide) - wide)[:, kept] ** 2)


def test_digital_silence_stays_silent_and_spares_the_speech_beside_it(samples):
    assert through(fbank.log_mel(np.zeros(8000))).max() < -14
    bands = fbank.log_mel(samples * (np.arange(len(samples)) % 9000 > 3000))
    loud = bands > 12
    assert np.mean((through(bands) - bands)[loud] ** 2) < 1


def test_bits_go_to_the_blocks_marked_as_speech():
    frames = fbank.to_cepstra(np.random.default_rng(0).normal(12, 1, (PACKET_FRAMES, 80)))
    speech = np.arange(PACKET_FRAMES) < 24
    errors = (CODEC.decode_all(CODEC.encode(frames, speech), speech) - frames) ** 2
    assert errors[speech].mean() < 0.8 * errors[~speech].mean()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=1, max_size=PACKET_FRAMES), st.binary(min_size=300, max_size=300))
def test_garbage_decodes_to_finite_numbers_or_is_refused(marks, garbage):
    speech = np.array(marks)
    size = len(CODEC.encode(np.zeros((len(speech), 80)), speech)[0])
    assert np.isfinite(CODEC.decode(garbage[:size], speech)).all()
    with contextlib.suppress(ValueError):
        assert np.isfinite(CODEC.decode(garbage[: garbage[0]], speech)).all()
    for wrong in (b"", garbage[:1], garbage * 20):
        with pytest.raises(ValueError, match="bytes"):
            CODEC.decode(wrong, speech)


def test_limits_are_named():
    with pytest.raises(UsageError, match="16 to 640"):
        Transform(TABLES, 8)
    for count in (0, PACKET_FRAMES + 1):
        with pytest.raises(ValueError, match="1 to 48"):
            CODEC.decode(b"", np.ones(count, bool))
    with pytest.raises(WhovoxError, match="too little speech"):
        train([(np.zeros((500, 14)), np.zeros(500, bool))], wide=False)


@pytest.mark.parametrize("wide", [False, True])
def test_trains_on_a_little_speech_from_either_front_end(samples, wide):
    frames = fbank.to_cepstra(fbank.log_mel(samples))
    frames = frames if wide else np.roll(frames[:, :13], -1, axis=1)
    codec = Transform(train([(frames, np.ones(len(frames), bool))], wide))
    assert np.mean((carry(codec, frames) - frames) ** 2) < 0.1 * frames.var(axis=0).mean()
