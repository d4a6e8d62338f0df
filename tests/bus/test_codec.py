"""The decoder gives a message of the expected type or a WireError, whatever the bytes."""

import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whovox.bus import link
from whovox.bus.codec import WireError, decode, encode
from whovox.bus.jobs import Done
from whovox.bus.link import End, Hello, Lost, Piece, Start, Upward
from whovox.bus.messages import AnyMessage, Block, Candidate, Format, Open, Verdict
from whovox.bus.relay import Finished, ToHub

FORMAT = Format("packets", 16_000, 160, 80, "wide", "transform:0")
BLOCK = Block(stream="0", offset=1, data=np.ones((2, 3), np.float32), speech=np.ones(2, bool))
SAMPLES = [
    (Upward, Hello(bytes(16), FORMAT)),
    (Upward, Start(1, "mic", live=True, enrol="ana")),
    (Upward, Piece(1, 100, 148, 48, bytes(20), bytes(6), True)),
    (Upward, Lost(1, 0.5, 2.0, "overflow")),
    (Upward, End(1, "no device")),
    (AnyMessage, Open(stream="0", format=FORMAT)),
    (AnyMessage, BLOCK),
    (AnyMessage, Verdict(stream="0", source="mic", status="unknown", candidates=[Candidate("ana", 1.5)])),
    (ToHub, Finished(b"id", Done("0", [BLOCK]))),
]
samples = st.sampled_from(SAMPLES)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    st.builds(msgpack.ExtType, st.integers(0, 127), st.binary()),
    st.builds(msgpack.Timestamp, st.integers(-(2**63), 2**63 - 1)),
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(scalars, inner), max_leaves=8)


def check(wire, expected):
    with suppress(WireError):
        message = decode(wire, expected)
        assert isinstance(message, expected)
        assert encode(decode(encode(message), expected)) == encode(message)


@pytest.mark.parametrize(("expected", "message"), SAMPLES)
def test_messages_survive_and_no_part_of_one_passes_for_a_whole(expected, message):
    wire = encode(message)
    assert encode(decode(wire, expected)) == wire
    for damaged in [*(wire[:size] for size in range(len(wire))), wire + b"\0"]:
        with pytest.raises(WireError):
            decode(damaged, expected)


@given(samples, st.binary())
def test_any_bytes(sample, noise):
    check(noise, sample[0])
    check(b"\x92\x01" + noise, sample[0])


@settings(max_examples=500)
@given(samples, st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_message_with_some_bytes_changed(sample, changes):
    wire = bytearray(encode(sample[1]))
    for at, byte in changes:
        wire[at % len(wire)] = byte
    check(bytes(wire), sample[0])


@settings(max_examples=300)
@given(samples, values, st.data())
def test_a_message_with_any_value_in_any_field(sample, value, data):
    parent, key = (envelope := msgpack.unpackb(encode(sample[1]))), 1
    while isinstance(child := parent[key], dict | list) and child and data.draw(st.integers(0, 4)):
        parent, key = child, data.draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child))))
    parent[key] = value
    check(msgpack.packb(envelope), sample[0])


@pytest.mark.parametrize(
    "body",
    [b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\x91" * 16_000, b"\xdc\x3e\x80" + b"\x90" * 16_000],
    ids=range(4),
)
def test_a_terminals_message_cannot_grow_in_memory(body):
    tracemalloc.start()
    with pytest.raises(WireError):
        decode(b"\x92\x01" + body, Upward)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * link.LARGEST_MESSAGE
