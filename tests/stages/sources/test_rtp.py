import math
import signal
import socket
import struct

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clients import MODES, assert_first_turns, ffmpeg, heard, port_of
from support import CONVERSATION, finals, wait_for
from whovox.bus.messages import Close, Gap, Open
from whovox.models.errors import UsageError
from whovox.stages.sources.rtp import MOST_UNPROVEN, Rtp
from whovox.stages.sources.rtp_packets import Encoding, parse

RATE, SIZE = 16_000, 320
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (200, SIZE)).astype(">i2")


def datagram(index, ssrc=1, payload_type=97, sequence=65_500, timestamp=2**32 - 20 * SIZE, payload=None):
    """Both counters wrap early in the call."""
    counters = (sequence + index) % 2**16, (timestamp + index * SIZE) % 2**32
    return struct.pack("!BBHII", 0x80, payload_type, *counters, ssrc) + (payload or SAMPLES[index].tobytes())


def received(datagrams, **options):
    source, messages = Rtp(Rtp.Config(rtpmap="L16/16000", **options), "rtp://:0", RATE), []
    for at, each in enumerate(datagrams):
        if packet := parse(each, 0.02 * at):
            messages += [*source.take(packet), *source.tick(packet.arrived)]
    return [*messages, *source.tick(math.inf)]


def packets_in(messages):
    return (heard(messages)[0] * 32768).reshape(-1, SIZE)


def of_type(kind, messages):
    return [each for each in messages if isinstance(each, kind)]


@MODES
def test_ffmpeg_calls_in_three_encodings_amid_garbage(gallery, launch, mode):
    settings = "--set", "capture.rtpmap=L16/16000", "--set", "capture.quiet_s=1.5"
    running = launch("run", "rtp://:0", "--json", *settings, *mode)
    port, rng, outputs = port_of(running), np.random.default_rng(0), []
    family = [psutil.Process(running.pid), *psutil.Process(running.pid).children()]
    assert [each.laddr for process in family for each in process.net_connections("udp")] == [("127.0.0.1", port)]
    with socket.socket(type=socket.SOCK_DGRAM) as noise:
        for size in [0, 1, 11, 12, 20_000, *rng.integers(13, 200, 50)]:
            noise.sendto((b"\x80\x00" + rng.bytes(size))[:size], ("127.0.0.1", port))
    for ssrc, (codec, rate) in enumerate([("mulaw", 8000), ("alaw", 8000), ("s16be", 16000)], 1):
        outputs += ["-c:a", f"pcm_{codec}", "-ar", rate, "-ssrc", ssrc, "-seq", 65_500, "-f", "rtp"]
        outputs.append(f"rtp://127.0.0.1:{port}?rtcpport={port}")
    ffmpeg("-readrate", 10, "-t", 12, "-i", CONVERSATION, *outputs)  # so only the quiet spell can end the last turn
    wait_for(lambda: len(finals(running.records)) == 6)
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 0 and len(finals(running.records)) == 6
    for ssrc in (1, 2, 3):
        assert_first_turns([each for each in running.records if each["source"] == f"rtp://:0#{ssrc}"])


@pytest.mark.parametrize(("name", "codec"), [("PCMU", "mulaw"), ("PCMA", "alaw")])
def test_g711_is_decoded_as_ffmpeg_does(tmp_path, name, codec):
    (path := tmp_path / "codes").write_bytes(bytes(range(256)))
    expected = np.frombuffer(ffmpeg("-f", codec, "-i", path, "-f", "f32le", "-"), np.float32)
    np.testing.assert_array_equal(Encoding(name, 8000).decode(path.read_bytes())[:, 0], expected)


@given(st.lists(st.floats(0, 3), min_size=100, max_size=100), st.sets(st.integers(0, 99), max_size=4))
def test_packets_that_are_late_or_doubled_change_nothing(lateness, doubled):
    order = sorted([*range(100), *doubled], key=lambda index: index + lateness[index])
    np.testing.assert_array_equal(packets_in(received(map(datagram, order))), SAMPLES[:100])


def test_a_short_loss_is_concealed_and_a_long_one_is_a_gap():
    kept = [index for index in range(200) if index not in (30, 31, *range(100, 150))]
    messages = received(map(datagram, kept))
    np.testing.assert_array_equal(packets_in(messages)[kept], SAMPLES[kept])
    np.testing.assert_array_equal(packets_in(messages)[30], SAMPLES[29])
    assert [(gap.start, gap.end, gap.cause) for gap in of_type(Gap, messages)] == [
        (2, 3, "50 RTP packets did not arrive")
    ]


def test_a_pause_that_was_not_sent_and_a_key_press_are_silence():
    keys = [datagram(index, payload_type=101, payload=b"\5\0\0\xa0") for index in range(10, 15)]
    later = [datagram(index, sequence=65_500 - 35) for index in range(50, 60)]
    messages = received([*map(datagram, range(10)), *keys, *later])
    np.testing.assert_array_equal(packets_in(messages), [*SAMPLES[:10], *0 * SAMPLES[10:50], *SAMPLES[50:60]])
    assert not of_type(Gap, messages)


def test_timestamps_cannot_make_up_hours_of_silence():
    messages = received(datagram(index, timestamp=index * 9 * RATE) for index in range(200))
    assert len(heard(messages)[0]) < 20 * RATE


def test_a_sender_that_starts_again_is_a_new_call():
    messages = received([*map(datagram, range(20)), *(datagram(index, sequence=9000) for index in range(20))])
    assert len({each.stream for each in of_type(Open, messages)}) == len(of_type(Close, messages)) == 2


def test_contributors_extensions_and_padding_are_not_audio():
    plain = datagram(0)
    dressed = b"\xb2" + plain[1:12] + bytes(8) + b"\xbe\xde\0\1four" + plain[12:] + b"\0\0\3"
    assert parse(dressed, 0) == parse(plain, 0)


def test_calls_and_strangers_are_limited():
    calls = [datagram(index, ssrc) for index in range(5) for ssrc in range(10)]
    assert len(of_type(Open, received(calls, calls=3))) == 3
    source = Rtp(Rtp.Config(), "rtp://:0", RATE)
    assert not [each for ssrc in range(3000) for each in source.take(parse(datagram(0, ssrc, 0), 0))]
    assert len(source._unproven) == MOST_UNPROVEN


def test_an_unknown_payload_type_is_not_guessed(caplog):
    source = Rtp(Rtp.Config(), "rtp://:0", RATE)
    assert not [each for index in range(50) for each in source.take(parse(datagram(index), index))]
    assert caplog.text.count("capture.rtpmap=L16/RATE") == 1


HEADERS = st.tuples(st.sampled_from([0x80, 0x80, 0x90, 0xA1]), st.sampled_from([0, 8, 10, 97, 13]), st.integers(0, 9))


@given(st.lists(st.tuples(HEADERS, st.integers(0, 99_999), st.binary(max_size=40)), max_size=30))
def test_any_datagrams_leave_every_stream_closed(parts):
    messages = received(struct.pack("!BBHII", *header, time, 1) + rest for header, time, rest in parts)
    assert [each.stream for each in of_type(Open, messages)] == [each.stream for each in of_type(Close, messages)]


@pytest.mark.parametrize("location", ["rtp://5004", "rtp://:", "rtp://:70000", "rtp://:5004/call"])
def test_a_wrong_address_is_named(location):
    with pytest.raises(UsageError, match=r"rtp://\[HOST\]:PORT"):
        Rtp(Rtp.Config(), location, RATE)
