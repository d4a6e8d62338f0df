"""Loads a real server with live terminals that replay recorded quantize taps, and measures one real terminal.

python benchmarks/server.py [--streams N] [--ceiling] [--only server|terminal] [--shared FOLDER] [--keep FOLDER]

Each stream is a terminal of its own, with its own key and CURVE connection, and speaks without a break. Latency runs
from the moment that a segment's last packet is due, to the arrival of its last verdict. The load is made on the
same cores as the server. Linux only, with `ss` from iproute2. Exits with 1 if a target is missed.
"""

import argparse
import heapq
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import soundfile
from common import RATE, WHOVOX, head, longest_recordings, row, with_shared
from msgspec.structs import replace

from whovox.bus import recording
from whovox.bus.loop import Loop
from whovox.bus.messages import AnyMessage, Close, Gap, Open, Packet, Verdict
from whovox.models.speech import FRAME_S
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.runners.network.keys import KeyFile, Keyring
from whovox.runners.network.ledger import Ledger
from whovox.runners.network.uplink import Uplink
from whovox.runners.pipeline import Pipeline
from whovox.stages.sources.files import Audio

MOST_TERMINALS = 200  # more streams than that share connections
RAMP_S = 10  # over which streams begin; nothing is measured in it
STEP_S = 0.01  # between the load's turns, which adds up to twice that to each latency
TAPS = 40


def prepare(speech: Path, work: Path, speakers: int, pipeline: list[str]) -> list[list[AnyMessage]]:
    """Enrol 30 s of each speaker, and record a tap of what follows in some of their recordings."""
    if not (work / "taps").exists():
        recordings, assembly = longest_recordings(speech, speakers), Assembly(load(pipeline))
        for name, clip in recordings.items():
            (work / "voices" / name).mkdir(parents=True, exist_ok=True)
            soundfile.write(work / "voices" / name / "30s.flac", *soundfile.read(clip.path, frames=30 * RATE))
        subprocess.run([WHOVOX, "enroll", "--from", work / "voices", *pipeline], stdout=subprocess.DEVNULL, check=True)
        (work / "taps").mkdir()
        for name in [name for name in recordings if name.startswith("librispeech")][:TAPS]:
            samples = soundfile.read(recordings[name].path, start=30 * RATE, dtype="float32", always_2d=True)[0]
            audio = Audio.of_array(samples, RATE).streams(Open(stream="0", format=assembly.samples))
            with recording.create(work / "taps" / name) as file:
                for message in assembly.chain(TERMINAL).run(audio):
                    recording.append(file, message)
    return [list(recording.read(path)) for path in sorted((work / "taps").iterdir())]


def load(pipeline: list[str]) -> Pipeline:
    return Pipeline.load(pipeline[1], pipeline[3::2])


def paired(work: Path, name: str, pipeline: Pipeline) -> Path:
    if not (path := work / "keys" / name).exists():
        Keyring().pair(name, ("identify",), {slot: pipeline.tables[slot] for slot in TERMINAL}, path)
    return path


@contextmanager
def running(*arguments: str | Path, until: str) -> Iterator[tuple[psutil.Process, re.Match[str]]]:
    """A command, from the time that its log says `until`."""
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([WHOVOX, *arguments], stdout=subprocess.DEVNULL, stderr=log)
        try:
            while not (found := re.search(until, said := Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(said)
                time.sleep(0.1)
            yield psutil.Process(process.pid), found
        finally:
            process.kill()
            process.wait()


@contextmanager
def serving(pipeline: list[str], replicas: int = 1) -> Iterator[tuple[psutil.Process, str]]:
    arguments = ["serve", "--bind", "tcp://127.0.0.1:0", "--json", *pipeline, "--set", f"identify.replicas={replicas}"]
    with running(*arguments, until=r"Listening on (\S+)\n") as (server, found):
        yield server, found[1]


def cpu_s(runner: psutil.Process) -> dict[str, float]:
    """By slot, for a runner and its workers."""
    used = {"runner": sum(runner.cpu_times()[:2])}
    for worker in runner.children():
        used[worker.cmdline()[-1]] = used.get(worker.cmdline()[-1], 0) + sum(worker.cpu_times()[:2])
    return used


def speaking(tap: Sequence[AnyMessage], stream: str, first: int) -> Iterator[Packet]:
    """A tap's segments, from its `first` and round again, with no pause between them."""
    packets = [message for message in tap if isinstance(message, Packet)]
    starts = [at for at, packet in enumerate(packets) if packet.offset == packet.segment]
    offset = segment = 0
    for at in count(starts[first % len(starts)]):
        packet = packets[at % len(packets)]
        yield replace(packet, stream=stream, offset=offset, segment=segment)
        offset += packet.frames
        segment = offset if packet.last else segment


class Load:
    def __init__(self, address: str, keys: list[KeyFile], taps: list[list[AnyMessage]], streams: int) -> None:
        self.loop = Loop()
        self.closes: dict[tuple[str, int | None], float] = {}  # when each unanswered segment closed
        self.latencies: list[tuple[float, float]] = []
        self.interims = 0
        opening, shuffled = taps[0][0], random.Random(0)
        assert isinstance(opening, Open)
        self.uplinks = [
            Uplink(self.loop, address, key.credentials, opening.format, Ledger(600), self._hear) for key in keys
        ]
        deadline = time.monotonic() + 60
        while not all(uplink.dialer.connected for uplink in self.uplinks):
            if time.monotonic() > deadline:
                raise SystemExit("the server did not take every terminal")
            self.loop.turn()
        self.began = time.monotonic()
        self._due: list[tuple[float, int, Packet, Iterator[Packet]]] = []
        for at in range(streams):
            self.uplinks[at % len(keys)].put([replace(opening, stream=str(at), live=True)])
            packets = speaking(taps[at % len(taps)], str(at), at // len(taps))
            self._schedule(self.began + shuffled.uniform(0, RAMP_S), at, packets)

    def run_until(self, seconds: float) -> None:
        while (now := time.monotonic()) < self.began + seconds:
            while self._due[0][0] <= now:
                due, at, packet, packets = heapq.heappop(self._due)
                if packet.last:
                    self.closes[packet.stream, packet.segment] = due
                self.uplinks[at % len(self.uplinks)].put([packet])
                self._schedule(due, at, packets)
            self.loop.turn(wait=False)
            time.sleep(STEP_S)

    def close(self) -> None:
        for uplink in self.uplinks:
            uplink.dialer.close()

    def _schedule(self, after: float, at: int, packets: Iterator[Packet]) -> None:
        packet = next(packets)
        heapq.heappush(self._due, (after + packet.frames * FRAME_S, at, packet, packets))

    def _hear(self, messages: list[AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, Close | Gap):
                raise SystemExit(f"a stream failed: {message}")
            if isinstance(message, Verdict) and message.final and message.last:
                closed = self.closes.pop((message.stream, message.segment))
                self.latencies.append((closed, time.monotonic() - closed))
            self.interims += isinstance(message, Verdict) and not message.final


def trial(work: Path, taps: list[list[AnyMessage]], options: argparse.Namespace, streams: int, replicas: int) -> bool:
    pipeline, seconds = load(options.pipeline), options.seconds
    keys = [KeyFile.read(paired(work, f"t{at}", pipeline), "identify") for at in range(min(streams, MOST_TERMINALS))]
    with serving(options.pipeline, replicas) as (server, address):
        terminals = Load(address, keys, taps, streams)
        terminals.run_until(RAMP_S)
        before, interims = {**cpu_s(server), "load": time.process_time()}, terminals.interims
        terminals.run_until(RAMP_S + seconds)
        after, interims = {**cpu_s(server), "load": time.process_time()}, terminals.interims - interims
        terminals.run_until(RAMP_S + seconds + 2)
        terminals.close()
    waits = [*terminals.latencies, *((closed, np.inf) for closed in terminals.closes.values())]
    measured = [1000 * wait for closed, wait in waits if 0 <= closed - terminals.began - RAMP_S < seconds]
    median, p95, worst = np.percentile(measured, [50, 95, 100], method="higher")
    shares = ", ".join(f"{part} {(after[part] - used) / seconds:.0%}" for part, used in before.items())
    times = (f"{each:.0f}" if each < np.inf else "over 2000" for each in (median, p95, worst))
    row(str(streams), str(replicas), str(len(measured)), *times, f"{interims / streams / seconds:.2f}", shares)
    return bool(p95 <= options.within)


def ceiling(work: Path, taps: list[list[AnyMessage]], options: argparse.Namespace, replicas: int) -> int:
    """The most streams within the target, to a tenth."""
    held, failed, most = 0, None, 16 * MOST_TERMINALS
    while held < most and (failed is None or failed - held > max(held // 10, 5)):
        streams = min(max(2 * held, options.streams), most) if failed is None else (held + failed) // 2
        if trial(work, taps, options, streams, replicas):
            held = streams
        else:
            failed = streams
    return held


def sent(address: str) -> np.ndarray:
    """Bytes and TCP segments that the one connection to `address` has sent."""
    said = subprocess.check_output(["ss", "-Htin", "dst", address.removeprefix("tcp://")], text=True)
    return np.array([int(re.findall(rf"\b{name}:(\d+)", said)[0]) for name in ("bytes_sent", "segs_out")])


def terminal(speech: Path, work: Path, options: argparse.Namespace) -> bool:
    seconds, met = options.seconds, True
    readers = sorted((speech / "eval").glob("*/cross.opus"))[: seconds // 30 + 2]
    spoken = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in readers])
    head("a terminal in", "% of a core", "PSS, MB", "uplink, kbit/s", "with TCP/IP headers")
    hiss = np.random.default_rng(0).normal(0, 1e-3, len(spoken))
    for name, samples, limit in (("speech", spoken, 8), ("silence", hiss, 0.5)):
        soundfile.write(source := work / f"{name}.wav", samples, RATE)
        with ExitStack() as stack:
            _, address = stack.enter_context(serving(options.pipeline))
            key = paired(work, "measured", load(options.pipeline))
            arguments = ["terminal", source, "--realtime", "--server", address, "--key", key]
            process, _ = stack.enter_context(running(*arguments, until="Connected"))
            time.sleep(RAMP_S)
            began, cpu_before, sent_before = time.monotonic(), sum(cpu_s(process).values()), sent(address)
            time.sleep(seconds)
            (size, segments), used = sent(address) - sent_before, sum(cpu_s(process).values()) - cpu_before
            elapsed = time.monotonic() - began
            megabytes = sum(each.memory_full_info().pss for each in (process, *process.children())) / 1e6
        percent, rates = 100 * used / elapsed, np.array([size, size + 52 * segments]) * 8 / 1000 / elapsed
        row(name, f"{percent:.2f}", f"{megabytes:.0f}", *(f"{rate:.2f}" for rate in rates))
        met &= percent <= 2 and megabytes <= 200 and rates[0] <= limit
    return met


def main() -> None:
    parser = with_shared(__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--speakers", type=int, default=400)
    parser.add_argument("--seconds", type=int, default=30, help="measured in each run")
    parser.add_argument("--within", type=int, default=300, help="the 95th percentile's target, in ms: under 2000")
    parser.add_argument("--replicas", type=int, default=1, help="of identify")
    parser.add_argument("--ceiling", action="store_true", help="search for the most streams, with 1 and 2 replicas")
    parser.add_argument("--only", choices=("server", "terminal"))
    parser.add_argument("--pipeline", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="SLOT.OPTION=VALUE")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the gallery and taps for the next run")
    options = parser.parse_args()
    options.pipeline = ["--pipeline", options.pipeline, *(word for each in options.set for word in ("--set", each))]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        work, speech, met = (options.keep or Path(folder)).absolute(), options.shared / "speech", True
        os.environ["WHOVOX_HOME"] = str(work / "home")
        taps = prepare(speech, work, options.speakers, options.pipeline)
        if options.only != "terminal":
            times = ("median, ms", "95th percentile", "worst")
            head("streams", "replicas", "segments", *times, "interims/s a stream", "share of a core")
            if options.ceiling:
                most = {replicas: ceiling(work, taps, options, replicas) for replicas in (1, 2)}
                print(f"\nWithin {options.within} ms: {most[1]} streams with one replica, {most[2]} with two")
                met = max(most.values()) >= options.streams
            else:
                met = trial(work, taps, options, options.streams, options.replicas)
        if options.only != "server":
            met &= terminal(speech, work, options)
    sys.exit(not met)


if __name__ == "__main__":
    main()
