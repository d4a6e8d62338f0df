import numpy as np
import pytest
import soundfile
from scipy.signal import butter, fftconvolve, sosfilt

from clients import delayed
from support import JOHN, LJSPEECH, RATE, samples_of
from whovox.models import channels

RNG = np.random.default_rng(0)
HISS = RNG.normal(0, 0.05, (2, 20 * RATE))


def room(speech, seed, direct_db):
    tail = np.random.default_rng(seed).normal(size=RATE // 2) * np.logspace(0, -3, RATE // 2)
    response = np.append(10 ** (direct_db / 20), tail / np.linalg.norm(tail))
    return fftconvolve(speech, response / np.linalg.norm(response))[: len(speech)] + hiss(speech, -25, seed % 2)


def hiss(like, level_db, which=0):
    return HISS[which, : len(like)] * 10 ** (level_db / 20)


def in_turn(a, b):
    first_half = np.arange(len(a)) < len(a) // 2
    return a * first_half, b * ~first_half


def echoing(a, b):
    return a + 0.15 * delayed(b, 0.12) + hiss(a, -35), b + 0.2 * delayed(a, 0.3) + hiss(a, -35, 1)


# Each gives the channels, from two people's speech, and then the channels that should be listened to.
LAYOUTS = {
    "copies": (lambda a, b: (a, a), [0]),
    "inverted": (lambda a, b: (a, -a), [0]),
    "silent": (lambda a, b: (0 * a, a), [1]),
    "hiss louder than the speech": (lambda a, b: (hiss(a, 6), a), [1]),
    "a noisy copy": (lambda a, b: (a + hiss(a, -3), a), [1]),
    "delayed": (lambda a, b: (a, 0.5 * delayed(a, 0.3)), [0]),
    "a telephone's copy": (
        lambda a, b: (a, sosfilt(butter(4, [300, 3400], "band", fs=RATE, output="sos"), a) / 2),
        [0],
    ),
    "two microphones": (lambda a, b: (room(a, 0, 5), 0.4 * room(a, 1, -5)), [0]),
    "two microphones and two people": (
        lambda a, b: (room(sum(in_turn(a, 0.7 * b)), 0, 3), 0.3 * room(sum(in_turn(0.7 * a, b)), 1, -3)),
        [0],
    ),
    "surround": (lambda a, b: (0 * a, 0 * a, a, 0 * a, 0.1 * room(a, 0, -9), 0.1 * room(a, 1, -9)), [2]),
    "in turn": (in_turn, [0, 1]),
    "in turn, one of them faint": (lambda a, b: in_turn(a, 0.05 * b), [0, 1]),
    "at once": (lambda a, b: (a, b), [0, 1]),
    "echoing": (lambda a, b: echoing(*in_turn(a, b)), [0, 1]),
    "two parties on four channels": (lambda a, b: (a, a, b, b), [0, 2]),
}


def levels_of(signals):
    return channels.loudness(np.stack(signals, axis=1).astype(np.float32), RATE)


def listened_to(layout, a, b, seconds):
    a, b = (0.05 * each[RATE : (seconds + 1) * RATE] / each.std() for each in (a, b))
    return [group[0] for group in channels.parties(levels_of(LAYOUTS[layout][0](a, b)))]


@pytest.mark.parametrize("seconds", [3, 12])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_channels_are_grouped_by_party(layout, seconds):
    assert listened_to(layout, samples_of(LJSPEECH), samples_of(JOHN), seconds) == LAYOUTS[layout][1]


@pytest.fixture(scope="module")
def readers(shared):
    paths = sorted(shared.glob("speech/eval/*/same.opus"))[:10]
    return [soundfile.read(path, 7 * RATE, dtype="float32")[0] for path in paths]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parties_are_counted_in_real_speech(readers, layout):
    counts = [len(listened_to(layout, readers[at], readers[at - 1], 6)) for at in range(len(readers))]
    assert counts == [len(LAYOUTS[layout][1])] * len(readers)


def test_silence_hiss_and_an_instant_are_no_party():
    assert channels.parties(levels_of([HISS[0], 0 * HISS[0]])) == []
    assert channels.parties(levels_of(HISS[:, :160])) == []


def test_a_party_that_says_one_word_in_a_long_call_is_found():
    a, b = np.tile(samples_of(LJSPEECH), 10), samples_of(JOHN)[RATE : 2 * RATE]
    assert channels.parties(levels_of([a, np.pad(b, (len(a) - len(b), 0))])) == [[0], [1]]


def test_an_echo_is_muted_and_soft_speech_is_not():
    a, b = (each[: 20 * RATE] for each in (samples_of(LJSPEECH), samples_of(JOHN)))
    spoken = in_turn(a, b)
    recorded = echoing(*spoken)
    for clean, mixed, muted in zip(spoken, recorded, channels.echoes(levels_of(recorded)), strict=True):
        assert np.sum((channels.silenced(clean, muted) - clean) ** 2) < 0.02 * np.sum(clean**2)  # a soft first word
        assert np.sum(channels.silenced(mixed - clean, muted) ** 2) < 0.05 * np.sum((mixed - clean) ** 2)
    assert not channels.echoes(levels_of([a, b * np.linspace(1, 0.05, len(b))])).any()
