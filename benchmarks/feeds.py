"""Feeds `whovox run` from the live sources, on this machine, for sweep.py."""

import asyncio
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import soxr
from common import RATE
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import async_read_event, async_write_event

CALL_S, PACKET_S = 12, 0.02
WARM_S = 2  # of a call, before measuring


@contextmanager
def running(*command: str, **options: object) -> Iterator[psutil.Popen]:
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


def port_of(process: psutil.Popen) -> int:
    return next(int(found[1]) for line in process.stderr if (found := re.search(r"Listening on .*:(\d+)$", line)))


def cpu_s(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))


def microphone(run: list[str], samples: np.ndarray, work: Path) -> str:
    """An ALSA device that plays the samples at 44.1 kHz, as fast as they are read. Needs PortAudio."""
    (tape := work / "tape.raw").write_bytes(soxr.resample(samples, RATE, 44_100).tobytes() * 2)
    device = f'{{ type file slave.pcm {{ type null }} file "/dev/null" infile "{tape}" format raw }}'
    (config := work / "asound.conf").write_text(f"pcm.!default {device}")
    environment, began = os.environ | {"ALSA_CONFIG_PATH": str(config)}, time.perf_counter()
    with running(*run, "mic", "--json", stdout=subprocess.PIPE, env=environment) as process:
        next(line for line in process.stdout if json.loads(line)["end"] >= len(samples) / RATE)
        return f"{time.perf_counter() - began:.1f} s, {process.memory_info().rss / 1e6:.0f} MB"


def rtp(run: list[str], samples: np.ndarray, calls: int) -> str:
    """Calls at 8 kHz in real time, each with other speech."""
    size, narrow = round(8000 * PACKET_S), (soxr.resample(samples, RATE, 8000) * 32_000).astype(">i2")
    payloads = narrow[: len(narrow) // size * size].reshape(-1, size)
    source = "rtp://:0", "--set", "capture.rtpmap=L16/8000"
    with running(*run, *source, stdout=subprocess.DEVNULL) as process, socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port_of(process)))
        began, spent = time.monotonic(), 0.0
        for number in range(round(CALL_S / PACKET_S)):
            time.sleep(max(0, began + number * PACKET_S - time.monotonic()))
            if number == round(WARM_S / PACKET_S):
                spent = cpu_s(process)
            for call in range(calls):
                header = struct.pack(">BBHII", 0x80, 96, number, number * size, call)
                sender.send(header + payloads[call * len(payloads) // (calls + 1) + number].tobytes())
        return f"{(cpu_s(process) - spent) / (CALL_S - WARM_S):.0%} of a core"


def wyoming(run: list[str], samples: np.ndarray, seconds: int) -> str:
    """From the end of a request's audio to its transcript, before a service that answers at once."""

    async def transcribe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not AudioStop.is_type((await async_read_event(reader)).type):
            pass
        await async_write_event(Transcript("").event(), writer)
        writer.close()

    async def delay(port: int, audio: np.ndarray) -> float:
        async with AsyncTcpClient("127.0.0.1", port) as client:
            await client.write_event(AudioStart(RATE, 2, 1).event())
            for chunk in (audio * 32_000).astype("<i2").reshape(-1, 1000):
                await client.write_event(AudioChunk(RATE, 2, 1, chunk.tobytes()).event())
            began = time.perf_counter()
            await client.write_event(AudioStop().event())
            assert Transcript.from_event(await client.read_event()).context["speaker_status"] != "error"
            return time.perf_counter() - began

    async def median() -> float:
        async with await asyncio.start_server(transcribe, "127.0.0.1", 0) as service:
            upstream = f"capture.upstream=tcp://127.0.0.1:{service.sockets[0].getsockname()[1]}"
            with running(*run, "wyoming://:0", "--set", upstream, stdout=subprocess.DEVNULL) as process:
                port = port_of(process)
                return np.median([await delay(port, each) for each in samples.reshape(-1, seconds * RATE)[:15]])

    return f"{1000 * asyncio.run(median()):.0f} ms"
