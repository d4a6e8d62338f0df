"""What the benchmarks share: their options, tables and timers."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from whovox.runners.corpus import by_speaker
from whovox.runners.evaluation import Clip

WHOVOX = str(Path(sys.executable).with_name("whovox"))
RATE = 16_000

# In a small process of its own, as Linux counts a parent's size into the peak memory of any that it starts.
METER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)
sys.exit(bool(status))
"""


def head(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def with_shared(description: str) -> argparse.ArgumentParser:
    parser, shared = argparse.ArgumentParser(description=description), os.environ.get("WHOVOX_SHARED")
    parser.add_argument(
        "--shared", type=Path, default=shared, required=not shared, help="the folder that holds speech/"
    )
    return parser


def longest_recordings(speech: Path, count: int) -> dict[str, Clip]:
    """One recording each, of the background speakers who have the longest."""
    longest = {
        name: max((Clip(str(path), 0, soundfile.info(path).duration) for path in paths), key=lambda clip: clip.end)
        for name, paths in by_speaker(speech / "background").items()
    }
    return {name: longest[name] for name in sorted(sorted(longest, key=lambda name: -longest[name].end)[:count])}


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and milliseconds of CPU."""
    began = time.process_time()
    return function(*arguments), 1000 * (time.process_time() - began)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    megabytes: float  # of the largest process


def cost(*command: str | Path, cores: int = 1, runs: int = 1) -> Cost:
    """The median of some runs."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    costs = []
    for _ in range(runs):
        done = subprocess.run(["taskset", "-c", allowed, sys.executable, "-c", METER, *command], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode()[-2000:])
        costs.append([*map(float, done.stdout.split())])
    return Cost(*np.median(costs, axis=0))
