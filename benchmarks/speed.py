"""Runs whovox beside its peers, on the same audio and threads, and prints the table in docs/speed.md. Linux only.

python benchmarks/speed.py [--shared FOLDER] [--only PART,...] [--keep FOLDER]

Whole processes are timed by the wall clock, on one core unless the row says otherwise, after one run to warm caches.
Needs Resemblyzer, sherpa-onnx, and models/campplus.onnx in the shared folder. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import emd
import live
import numpy as np
import soundfile
from conversations import RATE, conversations
from papers import head, longest_recordings, row, with_shared
from threadpoolctl import threadpool_limits

from whovox import Whovox
from whovox.runners.process import ONE_THREAD

WHOVOX = [str(Path(sys.executable).with_name("whovox"))]
PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
SYSTEMS = ("whovox", "resemblyzer", "sherpa")


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    target: str
    met: bool


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    megabytes: float  # of the largest process


def cost(*command: str | Path, cores: int = 1, runs: int = 1) -> Cost:
    """The median of some runs."""
    costs, allowed = [], sorted(os.sched_getaffinity(0))[-cores:]
    for _ in range(runs):
        with tempfile.TemporaryFile("w+") as log:
            began = time.perf_counter()
            pinned = ["taskset", "-c", ",".join(map(str, allowed)), *command]
            _, status, used = os.wait4(subprocess.Popen(pinned, stdout=subprocess.DEVNULL, stderr=log).pid, 0)
            costs.append((time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000))
            if status:
                log.seek(0)
                sys.exit(log.read()[-2000:])
    return Cost(*np.median(costs, axis=0))


class Bench:
    def __init__(self, shared: Path, work: Path) -> None:
        self.speech, self.model, self.work = shared / "speech", shared / "models" / "campplus.onnx", work
        work.mkdir(parents=True, exist_ok=True)
        os.environ.update(dict.fromkeys(ONE_THREAD, "1"), PEER_MODEL=str(self.model), WHOVOX_HOME=str(work / "home"))

    def write(self, name: str, pieces: Iterator[tuple[str, np.ndarray]]) -> Path:
        if not (folder := self.work / name).exists():
            for stem, samples in pieces:
                (folder / stem).parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(folder / f"{stem}.wav", samples, RATE)
        return folder

    def voices(self, count: int) -> Path:
        """30 s each of the 30 first readers, then of background speakers."""
        paths = sorted(self.speech.glob("eval/*/enroll.opus"))[:30]
        paths += [Path(clip.path) for clip in longest_recordings(self.speech, count - 30).values()]
        return self.write(f"voices{count}", ((f"{p.parent.name}/a", soundfile.read(p, 30 * RATE)[0]) for p in paths))

    def cut(self, pattern: str, length: int, step: int) -> Iterator[np.ndarray]:
        for path in sorted(self.speech.glob(pattern)):
            samples = soundfile.read(path, dtype="int16")[0]
            yield from (samples[at : at + length] for at in range(0, len(samples) - length + 1, step))

    @cached_property
    def clips(self) -> list[Path]:
        pieces = islice(self.cut("eval/*/[cs]*.opus", 5 * RATE, 5 * RATE), 500)
        return sorted(self.write("clips", ((f"{at:03}", piece) for at, piece in enumerate(pieces))).iterdir())

    def gallery_path(self, system: str, count: int) -> Path:
        return self.work / f"{system}{count}.{'db' if system == 'whovox' else 'npz'}"

    def gallery(self, system: str, count: int) -> Path:
        if not self.gallery_path(system, count).exists():
            self.enrol(system, count)
        return self.gallery_path(system, count)

    def enrol(self, system: str, count: int) -> Cost:
        (path := self.gallery_path(system, count)).unlink(missing_ok=True)
        if system == "whovox":
            return cost(*WHOVOX, "enroll", "--from", self.voices(count), "--gallery", path)
        return cost(*PEER, system, "enroll", path, self.voices(count))

    def identify(self, system: str, count: int, clips: list[Path], runs: int = 1) -> float:
        gallery = self.gallery(system, count)
        command = [*WHOVOX, "identify", "--gallery"] if system == "whovox" else [*PEER, system, "identify"]
        cost(*command, gallery, clips[0])
        return cost(*command, gallery, *clips, runs=runs).wall_s


def search(bench: Bench) -> Iterator[Row]:
    for length, (pot, every, top, first_pass), error in emd.compare(bench.speech):
        ours = f"{top:.1f} ms, {first_pass / top:.0%} of it the distance matrix; all 400: {every:.1f} ms"
        theirs = f"POT loop {pot:.0f} ms: **{pot / top:.0f}×**, and {pot / every:.0f}×; equal to {error:.0e}"
        met = pot / top >= 100 and pot / every >= 10 and error <= 1e-5
        yield Row(f"exact EMD, top 4 of 400, {length:,} frames", ours, theirs, "100×, and 10×", met)


def enrolling(bench: Bench) -> Iterator[Row]:
    bench.gallery("whovox", 30)
    ours, theirs = (bench.enrol(system, 400).wall_s for system in ("whovox", "sherpa"))
    against = f"sherpa-onnx {theirs:.0f} s: **{theirs / ours:.1f}×**"
    yield Row("enrolling 400 speakers of 30 s", f"{ours:.1f} s", against, "1×", ours <= theirs)


def batch(bench: Bench) -> Iterator[Row]:
    for count, targets in ((30, (2, 4)), (400, (1, 1))):
        ours, *theirs = (bench.identify(system, count, bench.clips) for system in SYSTEMS)
        named = zip(("Resemblyzer", "sherpa-onnx"), theirs, strict=True)
        against = "; ".join(f"{name} {seconds:.1f} s: **{seconds / ours:.1f}×**" for name, seconds in named)
        met = all(seconds / ours >= target for seconds, target in zip(theirs, targets, strict=True))
        yield Row(f"500 clips of 5 s, {count} speakers", f"{ours:.1f} s", against, "{}×; {}×".format(*targets), met)


def start(bench: Bench) -> Iterator[Row]:
    ours, resemblyzer, sherpa = (bench.identify(system, 30, bench.clips[:1], runs=5) for system in SYSTEMS)
    against = f"Resemblyzer {resemblyzer:.2f} s: **{resemblyzer / ours:.1f}×**; sherpa-onnx {sherpa:.2f} s"
    yield Row("`identify` on one clip", f"{ours:.2f} s", against, "3× Resemblyzer", resemblyzer > 3 * ours)
    seconds = cost(*WHOVOX, "--help", runs=9).wall_s
    yield Row("`--help`", f"{seconds:.2f} s", "", "0.2 s", seconds < 0.2)


def processes(bench: Bench) -> Iterator[Row]:
    if not (long := bench.work / "long.wav").exists():
        speech = np.concatenate(list(bench.cut("eval/*/*.opus", RATE, RATE)))
        soundfile.write(long, np.resize(speech, 3 * 3600 * RATE), RATE)
    command = [*WHOVOX, "run", long, "--gallery", bench.gallery("whovox", 30)]
    seven, one = cost(*command, cores=2), cost(*command, "--in-process", cores=2)
    ours = f"{seven.wall_s:.1f} s, {seven.cpu_s:.1f} s of CPU"
    theirs = f"`--in-process` {one.wall_s:.1f} s, {one.cpu_s:.1f} s of CPU: **{seven.cpu_s / one.cpu_s:.2f}×** the CPU"
    met = seven.cpu_s <= 1.3 * one.cpu_s and seven.wall_s < one.wall_s
    yield Row("`run` on three hours, two cores", ours, theirs, "1.3× the CPU, and sooner", met)


def crowd(bench: Bench) -> Iterator[Row]:
    """Models are the same size however much was enrolled, so 10,000 short stretches stand in for as many people."""
    stretches = islice(bench.cut("background/*/*", 5 * RATE, 5 * RATE // 2), 10_600)
    pieces = ((f"{at:05}/a", samples) for at, samples in enumerate(stretches))
    if not (gallery := bench.work / "crowd.db").exists():
        enrol = [*WHOVOX, "enroll", "--from", bench.write("crowd", pieces), "--gallery", gallery]
        subprocess.run(enrol, capture_output=True)  # a few stretches have too little speech
    whole = cost(*WHOVOX, "identify", "--gallery", gallery, bench.clips[0], runs=3)
    with Whovox(gallery) as vox:
        vox.identify(bench.clips[0])
        size, times = len(vox.speakers()), [emd.timed(vox.identify, clip)[1] for clip in bench.clips[:100]]
    ours = f"first verdict {whole.wall_s:.2f} s, then {np.median(times):.1f} ms each; {whole.megabytes:.0f} MB"
    met = size >= 10_000 and whole.wall_s < 2 and np.median(times) < 50 and whole.megabytes < 1000
    yield Row(f"a gallery of {size:,}", ours, "", "2 s, 50 ms, 1 GB", met)


def following(bench: Bench) -> Iterator[Row]:
    corpus = bench.speech / "eval"
    talks = list(islice(conversations(corpus, "cross"), 6))
    ours = live.follow_with_whovox(talks, "neural", [f"identify.model={bench.model}"])
    theirs = live.follow_with_sherpa(talks, bench.model)
    cells = [f"{each.cpu_ms:.1f} ms a second, {each.right:.1%} right" for each in (ours, theirs)]
    against = f"sherpa-onnx {cells[1]}: **{theirs.cpu_ms / ours.cpu_ms:.1f}×**"
    met = theirs.cpu_ms >= 2 * ours.cpu_ms and ours.right >= theirs.right
    yield Row("`neural` following a conversation", cells[0], against, "2×, as accurate", met)
    same, cross = (np.median(live.first_verdicts(corpus, recording)) for recording in ("same", "cross"))
    delays = f"{same:.2f} s in the enrolment's chapter, {cross:.2f} s in another"
    yield Row("first right verdict, median", delays, "", "1.5 s", same <= 1.5)


def main() -> int:
    # The crowd comes first, as Linux counts this process's size into the peak memory of any that it starts.
    parts = {part.__name__: part for part in (crowd, search, enrolling, batch, start, processes, following)}
    parser = with_shared(__doc__)
    parser.add_argument("--only", default=",".join(parts))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep audio and galleries for the next run")
    options, met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        bench = Bench(options.shared.absolute(), (options.keep or Path(scratch)).absolute())
        head("work", "whovox", "beside it", "target")
        for part in options.only.split(","):
            for result in parts[part](bench):
                row(*result[:3], result.target + ("" if result.met else ", **missed**"))
                met &= result.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
