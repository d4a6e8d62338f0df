"""Runs whovox beside its peers, on the same audio and threads, and prints the table in docs/speed.md. Linux only.

python benchmarks/speed.py [--shared FOLDER] [--only PART...] [--keep FOLDER]

Whole processes are timed by the wall clock, on one core unless the row says otherwise, after one run to warm caches.
Needs Resemblyzer, sherpa-onnx, and models/campplus.onnx in the shared folder. Exits with 1 if a target is missed.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import emd
import live
import numpy as np
from bench import Bench, from_options
from common import WHOVOX, cost, head, row, timed
from conversations import conversations

from whovox import Whovox

SYSTEMS = ("whovox", "resemblyzer", "sherpa")


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    target: str
    met: bool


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
    for count, runs, targets in ((30, 3, (2, 4)), (400, 1, (1, 1))):
        ours, *theirs = bench.identify(SYSTEMS, count, bench.clips, runs)
        named = zip(("Resemblyzer", "sherpa-onnx"), theirs, strict=True)
        against = "; ".join(f"{name} {seconds:.1f} s: **{seconds / ours:.1f}×**" for name, seconds in named)
        met = all(seconds / ours >= target for seconds, target in zip(theirs, targets, strict=True))
        yield Row(f"500 clips of 5 s, {count} speakers", f"{ours:.1f} s", against, "{}×; {}×".format(*targets), met)


def start(bench: Bench) -> Iterator[Row]:
    ours, resemblyzer, sherpa = bench.identify(SYSTEMS, 30, bench.clips[:1], runs=5)
    against = f"Resemblyzer {resemblyzer:.2f} s: **{resemblyzer / ours:.1f}×**; sherpa-onnx {sherpa:.2f} s"
    yield Row("`identify` on one clip", f"{ours:.2f} s", against, "3× Resemblyzer", resemblyzer > 3 * ours)
    seconds = cost(WHOVOX, "--help", runs=9).wall_s
    yield Row("`--help`", f"{seconds:.2f} s", "", "0.2 s", seconds < 0.2)


def processes(bench: Bench) -> Iterator[Row]:
    command = [WHOVOX, "run", bench.recording(3 * 3600), "--gallery", bench.gallery("whovox", 30)]
    seven, one = cost(*command, cores=2), cost(*command, "--in-process", cores=2)
    ours = f"{seven.wall_s:.1f} s, {seven.cpu_s:.1f} s of CPU"
    theirs = f"`--in-process` {one.wall_s:.1f} s, {one.cpu_s:.1f} s of CPU: **{seven.cpu_s / one.cpu_s:.2f}×** the CPU"
    met = seven.cpu_s <= 1.3 * one.cpu_s and seven.wall_s < one.wall_s
    yield Row("`run` on three hours, two cores", ours, theirs, "1.3× the CPU, and sooner", met)


def crowd(bench: Bench) -> Iterator[Row]:
    whole = cost(WHOVOX, "identify", "--gallery", bench.crowd, bench.clips[0], runs=3)
    with Whovox(bench.crowd) as vox:
        vox.identify(bench.clips[0])
        size, times = len(vox.speakers()), [timed(vox.identify, clip)[1] for clip in bench.clips[:100]]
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
    with from_options(__doc__, (search, enrolling, batch, start, processes, crowd, following)) as parts:
        head("work", "whovox", "beside it", "target")
        met = True
        for part in parts:
            for result in part():
                row(*result[:3], result.target + ("" if result.met else ", **missed**"))
                met &= result.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
