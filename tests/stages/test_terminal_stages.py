"""mfcc, vad and quantize, as a stream goes through them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from support import CONVERSATION, JOHN, RATE, TURNS, samples_of, turn
from whovox import Whovox
from whovox.bus.messages import Block, Close, Gap, Open, Packet
from whovox.models import activity

ETSI = {"mfcc.use": "etsi", "mfcc.rate": RATE, "quantize.use": "split-vq"}
front_ends = pytest.mark.parametrize("options", [{}, ETSI], ids=["wide", "etsi"])
modes = pytest.mark.parametrize("whole", [False, True], ids=["live", "whole"])


def through(slots, samples, options=(), whole=False, cuts=()):
    assembly = Whovox(settings=options).assembly
    edges = pairwise([0, *sorted(cuts), len(samples)])
    blocks = [Block(stream="0", offset=start, data=samples[start:stop].astype(np.float32)) for start, stop in edges]
    messages = [Open(stream="0", format=assembly.samples, whole=whole), *blocks, Close(stream="0")]
    _, *outputs, close = assembly.chain(slots).run(messages)
    assert close.error is None
    return outputs


def segments(blocks):
    return [(block.segment / 100, (block.offset + len(block.data)) / 100) for block in blocks if block.last]


def noise(kind, seconds=20):
    white = np.random.default_rng(0).normal(0, 0.05, seconds * RATE)
    time = np.arange(len(white)) / RATE
    return {
        "silence": 0 * white,
        "dither": np.round(white * 10) / 32768,
        "white": white,
        "pink": np.fft.irfft(np.fft.rfft(white) / np.sqrt(np.arange(1, len(white) // 2 + 2))) * 100,
        "brown": signal.lfilter([0.1], [1, -0.995], white),
        "tone": 0.3 * np.sin(2 * np.pi * 440 * time),
        "hum": 0.3 * np.sin(2 * np.pi * 50 * time) + white / 100,
        "silence, then hiss": white * (time > 7.003),
    }[kind]


@front_ends
@modes
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 9 * RATE), min_size=1, max_size=60))
def test_blocks_leave_no_trace(options, whole, cuts):
    samples, slots = samples_of(CONVERSATION)[: 9 * RATE], ["mfcc", "vad", "quantize"]
    assert through(slots, samples, options, whole, cuts) == through(slots, samples, options, whole)


@front_ends
@modes
@pytest.mark.parametrize("kind", ["silence", "dither", "white", "pink", "brown", "tone", "hum", "silence, then hiss"])
def test_steady_sound_is_not_speech(options, whole, kind):
    assert through(["mfcc", "vad"], noise(kind), options, whole) == []


@front_ends
@pytest.mark.parametrize("gain", [1, 0.01])
def test_segments_follow_the_turns(options, gain):
    found = segments(through(["mfcc", "vad"], samples_of(CONVERSATION) * gain, options))
    assert all(any(start - 0.2 <= a and b <= end + 0.2 for _, start, end in TURNS) for a, b in found)
    assert all(sum(b - a for a, b in found if start - 0.2 <= a < end) > 0.75 * (end - start) for _, start, end in TURNS)


def test_the_threshold_is_a_fifth_of_the_way_from_p10_to_p95():
    power = np.random.default_rng(0).uniform(-80, -20, 5001)
    low, high = np.percentile(power, [10, 95])
    assert activity.threshold(power, 0.2, 6) == pytest.approx(low + 0.2 * (high - low))


def test_long_speech_is_cut_and_no_frame_is_sent_twice():
    blocks = through(["mfcc", "vad"], samples_of(JOHN), {"vad.max_segment_s": 3})
    assert max(end - start for start, end in segments(blocks)) <= 3.001
    assert all(a.offset + len(a.data) <= b.offset for a, b in pairwise(blocks))
    assert sum(block.speech.sum() for block in blocks) > 2000


def test_a_long_utterance_is_sampled_evenly():
    blocks = through(["mfcc", "vad"], np.tile(samples_of(JOHN), 24), whole=True)
    spoken = np.concatenate([block.offset + np.flatnonzero(block.speech) for block in blocks])
    assert [block.last for block in blocks].count(True) == 1
    assert 5000 < len(spoken) < 7000
    assert np.histogram(spoken, 4, (0, 24 * len(samples_of(JOHN)) / 160))[0].min() > 1000


def test_one_sentence_in_minutes_of_hiss_is_found():
    samples = noise("white", 200) / 50
    samples[100 * RATE : 100 * RATE + len(turn(1))] += turn(1)
    [(start, end)] = segments(through(["mfcc", "vad"], samples, whole=True))
    assert 99.8 < start < 100.5 and 104.5 < end < 105.6


@front_ends
def test_the_link_takes_4800_bits_a_second(options):
    packets = through(["mfcc", "vad", "quantize"], samples_of(CONVERSATION), options)
    assert all(isinstance(packet, Packet) for packet in packets)
    assert 4500 < 800 * sum(len(each.payload) for each in packets) / sum(each.frames for each in packets) < 4820


def test_times_stay_true_across_a_gap():
    assembly = Whovox().assembly
    messages = [
        Open(stream="0", format=assembly.samples),
        Block(stream="0", offset=0, data=turn(0)[: 2 * RATE]),
        Gap(stream="0", start=2, end=3600, cause="a test"),
        Block(stream="0", offset=3600 * RATE + 7, data=turn(1)),
        Close(stream="0"),
    ]
    found = segments(each for each in assembly.chain(["mfcc", "vad"]).run(messages) if isinstance(each, Block))
    assert found[0][1] <= 2 and 3600 <= found[1][0] < 3600.5
