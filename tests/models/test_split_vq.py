import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whovox.models import split_vq

FRAMES = np.random.default_rng(0).normal(size=(3000, 14)).astype(np.float32)
TABLES = split_vq.train(FRAMES)
CODEC = split_vq.SplitVQ(TABLES)


def marks(count):
    return np.ones(count, bool)


@given(st.integers(1, 48))
def test_two_frames_take_twelve_octets_and_come_back_close(count):
    [payload] = CODEC.encode(FRAMES[:count], marks(count))
    assert len(payload) == 12 * ((count + 1) // 2)
    assert np.mean((CODEC.decode(payload, marks(count)) - FRAMES[:count]) ** 2) < 0.1


def test_a_pair_is_laid_out_low_bit_first_with_a_crc_and_four_zeros():
    indices = [[1, 2, 3, 4, 5, 63, 200], [7, 0, 33, 9, 10, 11, 255]]
    frames = np.array([np.hstack([TABLES[f"book{k}"][i] for k, i in enumerate(row)]) for row in indices])
    pair = int.from_bytes(CODEC.encode(frames * TABLES["scale"], marks(2))[0], "little")
    assert [[pair >> (44 * n + 6 * k) & (255 if k == 6 else 63) for k in range(7)] for n in (0, 1)] == indices
    assert pair >> 92 == 0
    remainder = 0
    for place in range(92):
        remainder = remainder << 1 | pair >> place & 1
        remainder ^= 0b10011 if remainder & 0b10000 else 0
    assert remainder == 0


@given(st.integers(0, 91))
def test_any_flipped_bit_is_concealed_by_the_neighbouring_frames(bit):
    payload = bytearray(CODEC.encode(FRAMES[:6], marks(6))[0])
    clean = CODEC.decode(bytes(payload), marks(6))
    payload[12 + bit // 8] ^= 1 << bit % 8
    np.testing.assert_array_equal(CODEC.decode(bytes(payload), marks(6)), clean[[0, 1, 1, 4, 4, 5]])


def test_a_packet_without_a_good_frame_gives_none():
    payload = bytearray(CODEC.encode(FRAMES[:2], marks(2))[0])
    payload[0] ^= 1
    assert CODEC.decode(bytes(payload), marks(2)).shape == (0, 14)


def test_a_payload_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="12 octets"):
        CODEC.decode(bytes(11), marks(2))
