"""The `wyoming` package is both the client and the speech-to-text service."""

import asyncio
import signal
import socket
import socketserver
import threading
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import read_event, write_event
from wyoming.info import Describe, Info

from clients import MODES, port_of
from support import RATE, finals, turn, wait_for
from whovox.models.errors import UsageError
from whovox.stages.sources.wyoming import MOST_CONNECTIONS, MOST_UNANSWERED, Wyoming

STALLING = """
import pathlib, time
from whovox.stages.scoring import Unadapted

class Stalling(Unadapted):
    def process(self, ranking):
        while pathlib.Path(__file__).with_name("stall").exists():
            time.sleep(0.02)
        raise RuntimeError("out of order")
"""


class Service(socketserver.StreamRequestHandler):
    """Transcribes audio as the number of bytes in it."""

    def handle(self):
        size, context = 0, None
        while event := read_event(self.rfile):
            if Describe.is_type(event.type):
                write_event(Info().event(), self.wfile)
            elif Transcribe.is_type(event.type):
                size, context = 0, Transcribe.from_event(event).context
            elif AudioChunk.is_type(event.type):
                size += len(event.payload)
            elif AudioStop.is_type(event.type):
                write_event(Transcript(f" {size} bytes, olé", context, "es").event(), self.wfile)


@pytest.fixture
def upstream():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Service) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"tcp://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


async def transcribe(port, *utterances, rate=RATE):
    transcripts = []
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        assert Info.is_type((await client.read_event()).type)
        for samples in utterances:
            audio = (samples * 32767).astype("<i2").tobytes()
            chunks = [AudioChunk(rate, 2, 1, audio[at : at + 2048]) for at in range(0, len(audio), 2048)]
            for each in (Transcribe(context={"room": "hall", "speaker": "stale"}), AudioStart(rate, 2, 1), *chunks):
                await client.write_event(each.event())
            await client.write_event(AudioStop().event())
            transcripts.append(Transcript.from_event(await client.read_event()))
            assert transcripts[-1].text.endswith(f" {len(audio)} bytes, olé") and transcripts[-1].language == "es"
    return transcripts


def outcomes(port, *utterances, **options):
    transcripts = asyncio.run(transcribe(port, *utterances, **options))
    return [(each.context["speaker"], each.context["speaker_status"]) for each in transcripts]


def is_turned_away(port, garbage):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client, suppress(ConnectionError):
        client.sendall(garbage)
        return client.recv(1) == b""
    return True


def proxy(launch, upstream, *settings, mode):
    sets = [word for each in (f"capture.upstream={upstream}", *settings) for word in ("--set", each)]
    running = launch("run", "wyoming://:0", "--json", *sets, *mode)
    return running, port_of(running)


@MODES
def test_each_transcript_gets_its_own_speaker(gallery, launch, upstream, mode):
    running, port = proxy(launch, upstream, "capture.prefix=[{speaker}]", "capture.wait_s=60", mode=mode)
    for garbage in [
        b"POST / HTTP/1.1\r\n\r\n",
        b"[" * 100_000 + b"\n",
        b"\xff" * 3_000_000,
        b'{"type": "audio-chunk", "payload_length": 99999999999}\n',
        b'{"type": "describe", "data_length": 2}\n[]',
    ]:
        assert is_turned_away(port, garbage)

    async def two_rooms():
        return await asyncio.gather(transcribe(port, turn(0), turn(1)), transcribe(port, turn(3), turn(2)))

    (first, second), (third, stranger) = asyncio.run(two_rooms())
    assert [each.context["speaker"] for each in (first, second, third, stranger)] == ["ljspeech", "john", "john", None]
    assert first.text.startswith("[ljspeech] 1") and first.context["room"] == "hall" and stranger.text[0] == " "
    assert outcomes(port, np.zeros(RATE), np.zeros(0)) == [(None, "insufficient_speech")] * 2
    assert outcomes(port, turn(0), rate=7) == [(None, "error")]
    wait_for(lambda: len(finals(running.records)) == 7)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 0 and "Traceback" not in running.err


@MODES
def test_transcripts_go_through_while_identification_hangs_or_fails(gallery, launch, upstream, tmp_path, mode):
    (tmp_path / "stage.py").write_text(STALLING)
    (tmp_path / "stall").touch()
    stage = f"adapt.use={tmp_path / 'stage.py'}:Stalling"
    running, port = proxy(launch, upstream, stage, "capture.wait_s=0.02", mode=mode)
    many = [turn(0)[: 2 * RATE]] * (MOST_UNANSWERED + 3)
    assert outcomes(port, *many) == [(None, "error")] * len(many)
    assert not running.records
    (tmp_path / "stall").unlink()
    wait_for(lambda: running.out.count("out of order") == MOST_UNANSWERED)
    assert outcomes(port, turn(0)) == [(None, "error")]
    wait_for(lambda: running.out.count("out of order") == MOST_UNANSWERED + 1)


def test_a_dead_upstream_is_reported_and_connections_are_limited(gallery, launch):
    with socket.socket() as deaf, ExitStack() as held:
        deaf.bind(("127.0.0.1", 0))
        _, port = proxy(launch, f"tcp://127.0.0.1:{deaf.getsockname()[1]}", mode=["--in-process"])
        first, *_ = [held.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(MOST_CONNECTIONS)]
        assert is_turned_away(port, b'{"type": "describe"}\n')
        first.sendall(b'{"type": "describe"}\n')
        with first.makefile("rb") as answers:
            assert read_event(answers).data["code"] == "upstream-unreachable"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "capture.upstream"),
        ({"upstream": "whisper"}, "tcp://"),
        ({"upstream": "tcp://:1", "prefix": "x"}, "speaker"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        Wyoming(Wyoming.Config(**options), "wyoming://:0", RATE)
