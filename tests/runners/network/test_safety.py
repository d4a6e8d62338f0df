"""What a terminal with a good key, or none, can do to a server and to other terminals."""

import os
import signal
from contextlib import suppress

import msgspec
import numpy as np
import pytest
import zmq

from networking import MID_TURN_S, Bare, free_address, link_format, pair, terminal, undisturbed, workers
from support import wait_for
from whovox.bus import link, local
from whovox.bus.codec import encode
from whovox.bus.curve import Refused
from whovox.bus.door import MOST_CONNECTIONS
from whovox.bus.jobs import Swap
from whovox.bus.link import End, Hello, Lost, Piece, Room, Start
from whovox.bus.messages import Close, Gap, Verdict
from whovox.bus.relay import Offer, Want
from whovox.runners.network.gateway import SHARE
from whovox.runners.network.intake import BreachError, Intake

CRASHES = """
import os
from whovox.stages.baselines import SpeakerGmm

class Crashes(SpeakerGmm):
    def process(self, packet):
        if packet.payload == b"poison":
            os.abort()
        return super().process(packet)
"""


def piece(stream=0, offset=0, last=False, payload=bytes(282)):
    return Piece(stream, 0, offset, 48, payload, b"\xff" * 6, last)


@pytest.fixture
def bystander(launch, light, tmp_path):
    """Starts a terminal that is in the middle of a turn throughout the test, and must come to no harm."""
    started = []

    def start(server):
        started.append((server, terminal(launch, server.address, pair(tmp_path, "bystander"))))
        return started[0][1].play(MID_TURN_S, verdicts=1)

    yield start
    for server, speaker in started:
        assert speaker.finish() == undisturbed(light)
        assert "Lost the connection" not in speaker.process.err and "Traceback" not in server.err


def test_only_a_paired_key_gets_in(serve, bystander, tmp_path):
    server = serve("--set", f"hub={(hub := free_address())}")
    bystander(server)
    key, (public, secret) = pair(tmp_path, "rogue"), zmq.curve_keypair()
    strangers = [
        Bare(server.address, key, curve_publickey=public, curve_secretkey=secret),
        Bare(server.address, pair(tmp_path, "worker", "work"), "work"),
        Bare(hub, key),
    ]
    for stranger in strangers:
        with stranger:
            stranger.send(Hello(b"", link_format()))
            assert stranger.is_cut_off() and not stranger.socket.poll(0)
    with local.make_socket(zmq.DEALER) as plain, local.watch_peer(plain) as gone:
        plain.connect(server.address)
        plain.send(encode(Hello(b"", link_format())))
        assert gone.poll(10_000) and not plain.poll(0)
    assert server.err.count("has connected") == 1


def test_every_breach_is_refused_and_costs_nobody_else(serve, bystander, tmp_path):
    server = serve()
    bystander(server)
    breaches = {
        "not a valid message": [
            [b"\xc1 garbage"],
            [b"\x92\x01" + b"\x91" * 10_000],
            [Swap("adapt", f"{tmp_path}/stage.py:Stage", [])],
            [Offer({})],
            [Want("john")],
            [Start(0, source="x" * 1000)],
            [Start(0), Piece(0, 0, 2**63, 48, b"", bytes(6), True)],
            [Start(0), Piece(0, 0, 0, 10**9, b"", bytes(6), True)],
            [Start(0), Lost(0, float("nan"), 1, "")],
        ],
        "wire version 2": [[msgspec.msgpack.encode([2, []])]],
        "one Hello": [[Hello(b"", link_format())]],
        "open already": [[Start(0), Start(0)]],
        "streams at once": [[Start(stream) for stream in range(link.MOST_STREAMS + 1)]],
        "no right to enroll": [[Start(0, enrol="john")]],
        "a speech mark": [[Start(0), Piece(0, 0, 0, 48, b"", b"", True)]],
    }
    for at, (reason, messages) in enumerate((reason, each) for reason, cases in breaches.items() for each in cases):
        with Bare(server.address, pair(tmp_path, f"rogue{at}")) as rogue:
            assert rogue.greet() == Room(link.WINDOW)
            rogue.send(*messages)
            assert reason in rogue.receive(Refused).reason
            assert rogue.is_cut_off()


def test_floods_and_huge_messages_are_cut_off(serve, bystander, tmp_path):
    def endless(socket):
        socket.send_multipart([zmq.Frame(bytes(16_000), copy=False)] * 100_000, copy=False)

    server = serve()
    bystander(server)
    floods = [
        lambda socket: socket.send(bytes(link.LARGEST_MESSAGE + 100)),
        lambda socket: [socket.send(b"") for _ in range(20_000)],
        lambda socket: [socket.send(encode(each)) for each in [Start(0), *[piece(last=True)] * 20_000]],
        endless,
    ]
    for at, flood in enumerate(floods):
        with Bare(server.address, pair(tmp_path, f"rogue{at}")) as rogue:
            rogue.greet()
            rogue.socket.sndtimeo = 0
            with suppress(zmq.Again):
                flood(rogue.socket)
            assert rogue.is_cut_off()
    assert "one part" not in server.err  # the endless message was stopped before it was all in memory
    key = pair(tmp_path, "many")
    calls = [Bare(server.address, key) for _ in range(MOST_CONNECTIONS + 1)]
    assert [type(call.greet()) for call in calls] == [Room] * MOST_CONNECTIONS + [Refused]
    for call in calls:
        call.__exit__()


def test_a_terminal_is_known_by_its_key_and_hears_only_its_own(serve, bystander, tmp_path):
    server = serve()
    other = bystander(server)
    with Bare(server.address, pair(tmp_path, "rogue"), routing_id=b"bystander") as rogue:
        rogue.greet()
        rogue.send(End(0), Start(0, source="bystander\n\x1b[2J"), Lost(0, 1, 2, "a\nforged line"))
        assert isinstance(rogue.receive(), Gap)
        other.play(19, verdicts=3)
        rogue.send(End(0))
        assert rogue.receive() == Close(stream="0", seq=2)
    [gap] = [each for each in server.records if each["gap"]]
    assert gap["terminal"] == "rogue" and (gap["source"] + gap["error"]).isprintable()


def test_one_key_has_only_its_share_of_a_busy_server(serve, bystander, tmp_path):
    server = serve()
    bystander(server)
    [identify], key = workers("server", "identify"), pair(tmp_path, "greedy")
    before = identify["backlog"]
    os.kill(identify["pid"], signal.SIGSTOP)
    try:
        for _ in range(3):
            with Bare(server.address, key) as greedy:
                greedy.greet()
                greedy.send(Start(0), *[piece(last=True)] * (link.WINDOW - 1))
                wait_for(lambda: workers("server", "identify")[0]["backlog"] >= before + SHARE)
        assert workers("server", "identify")[0]["backlog"] < before + link.WINDOW // 2
    finally:
        os.kill(identify["pid"], signal.SIGCONT)


def test_a_stream_that_fails_or_crashes_a_stage_ends_alone(serve, bystander, tmp_path):
    (tmp_path / "crashes.py").write_text(CRASHES)
    server = serve("--set", f"identify.use={tmp_path}/crashes.py:Crashes")
    bystander(server)
    with Bare(server.address, pair(tmp_path, "rogue")) as rogue:
        rogue.greet()
        for stream in range(2):  # more deaths than a slot is otherwise allowed
            rogue.send(Start(stream), piece(stream, payload=b"poison"), piece(stream, 48))
            assert "signal 6" in rogue.receive(Close).error
        for stream, size in enumerate((0, 1, 282, 3000, 16_000), 2):
            rogue.send(Start(stream), piece(stream, last=True, payload=np.random.default_rng(size).bytes(size)))
            assert rogue.receive(Verdict | Close).stream == str(stream)


def test_segments_and_frames_have_limits():
    intake = Intake("0", Start(0), link_format())
    with pytest.raises(BreachError, match="a segment may have"):
        for at in range(link.SEGMENT_FRAMES + 1):
            intake.convert(Piece(0, 0, at, 0, b"", b"", False))
    unquantized = Intake("0", Start(0), msgspec.structs.replace(link_format(), kind="segments"))
    for values, fault in (([0.0] * 79, "80 values"), ([np.nan] * 80, "finite"), ([1e30] * 80, "finite")):
        with pytest.raises(BreachError, match=fault):
            unquantized.convert(Piece(0, 0, 0, 1, np.array(values, "<f4").tobytes(), b"\x80", True))
