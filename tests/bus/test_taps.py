from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

from whovox.bus import local, recording, taps
from whovox.bus.codec import WireError, decode, encode
from whovox.bus.messages import AnyMessage, Block, Close


def attach(publisher):
    tap = taps.listen(publisher.endpoint, {"topic": bytes})
    with ThreadPoolExecutor() as pool:
        welcome = pool.submit(next, tap)
        publisher.admit()
        assert welcome.result().body == b"welcome"
    assert next(tap).body is None
    return tap


def test_a_stalled_tap_holds_nothing_up_and_counts_what_it_missed(tmp_path_factory):
    publisher = taps.Publisher(tmp_path_factory.mktemp("t") / "taps", lambda _: [b"welcome"])
    publisher.publish("topic", b"before anyone listens")
    tap, seen, missed, sent = attach(publisher), 0, 0, 5000
    for _ in range(sent):
        publisher.publish("topic", bytes(10_000))
    for _, lost, body in tap:
        seen, missed = seen + 1, missed + lost
        if body != bytes(10_000):
            break
        publisher.publish("topic", b"%d" % (sent := sent + 1))
    assert missed > 0
    assert seen + missed == int(body)
    publisher.close()


def test_a_second_tap_does_not_repeat_the_welcome_to_the_first(tmp_path_factory):
    publisher = taps.Publisher(tmp_path_factory.mktemp("t") / "taps", lambda _: [b"welcome"])
    first, second = attach(publisher), attach(publisher)
    publisher.publish("topic", b"news")
    publisher.close()
    assert list(first) == list(second) == [("topic", 0, b"news")]


def test_without_ipc_only_a_holder_of_the_key_gets_in(tmp_path):
    with local.make_socket(zmq.PULL) as server:
        endpoint = local.bind(server, tmp_path / "unused", ipc=False)
        with local.make_socket(zmq.PUSH) as stranger, local.watch_peer(stranger) as refused:
            local.connect(stranger, local.Endpoint(endpoint.address, zmq.curve_keypair()[0].decode())).send(b"stranger")
            refused.recv()
        with local.connect(local.make_socket(zmq.PUSH), endpoint) as owner:
            owner.send(b"owner")
            assert server.recv() == b"owner"


def test_arrays_survive_the_wire():
    data = np.arange(12, dtype=np.float32).reshape(3, 4).T
    block = decode(encode(Block(stream="a", offset=np.int64(2**40), data=data)), AnyMessage)
    assert (block.offset, block.data.dtype, block.data.tolist()) == (2**40, np.float32, data.tolist())


def test_another_wire_version_is_named():
    with pytest.raises(WireError, match="version 2"):
        decode(encode(Close(stream="a")).replace(b"\x92\x01", b"\x92\x02", 1), AnyMessage)


def test_a_recording_that_was_cut_short_gives_its_whole_messages(tmp_path):
    with recording.create(path := tmp_path / "a.tap") as file:
        for stream in "abc":
            recording.append(file, Close(stream=stream))
        file.truncate(file.tell() - 3)
    assert [message.stream for message in recording.read(path)] == ["a", "b"]
    assert path.stat().st_mode & 0o077 == 0
