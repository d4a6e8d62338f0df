"""Plays days of audio through a real terminal and server, as fast as they take it, and watches memory and times.

python benchmarks/soak.py [--hours 48]

Every ten minutes of hiss hold the demo's conversation once. Exits with 1 if any verdict differs from the second
round's by more than the ten minutes, or memory grows by over 10 MB after the first quarter.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import soundfile
from common import RATE, WHOVOX, head, row
from server import paired, serving

from whovox.runners.cli.demo import CLIPS, VOICES
from whovox.runners.pipeline import Pipeline

ROUND_S = 600


def one_round() -> bytes:
    samples = np.random.default_rng(0).normal(0, 3, ROUND_S * RATE)
    conversation = soundfile.read(CLIPS / "conversation.opus", dtype="int16")[0]
    samples[30 * RATE :][: len(conversation)] = conversation
    return samples.astype("<i2").tobytes()


def megabytes(runner: psutil.Process) -> float:
    """Without mapped files, whose pages come and go with the system's cache."""
    return float(sum((used := each.memory_info()).rss - used.shared for each in (runner, *runner.children()))) / 1e6


def soak(work: Path, rounds: int) -> bool:
    for voice in VOICES:
        subprocess.run([WHOVOX, "enroll", voice, CLIPS / f"{voice}.opus"], stdout=subprocess.DEVNULL, check=True)
    audio, readings, memory, key = one_round(), [], [], paired(work, "soak", Pipeline.load())
    head("hours", "terminal, median private MB", "server")
    with serving([]) as (server, address), (work / "verdicts").open("w") as output:
        arguments = ["terminal", "-", "--set", f"capture.raw=s16le:{RATE}", "--server", address, "--key", key, "--json"]
        with subprocess.Popen([WHOVOX, *arguments], stdin=subprocess.PIPE, stdout=output) as terminal:
            assert terminal.stdin
            for done in range(1, rounds + 1):
                terminal.stdin.write(audio)
                readings.append([megabytes(psutil.Process(terminal.pid)), megabytes(server)])
                if done % (rounds // 4) == 0:
                    memory.append(np.median(readings[-(rounds // 4) :], axis=0))  # the backlog varies
                    row(f"{done * ROUND_S / 3600:g}", *(f"{each:.1f}" for each in memory[-1]))
    by_round: list[list[object]] = [[] for _ in range(rounds)]
    for verdict in map(json.loads, (work / "verdicts").read_text().splitlines()):
        if verdict["final"]:
            times = [round(verdict[field] % ROUND_S, 2) for field in ("start", "end")]
            by_round[int(verdict["start"] // ROUND_S)].append([*times, verdict["speaker"]])
    alike = sum(each == by_round[1] for each in by_round[1:])
    print(f"\n{alike} of {rounds - 1} rounds after the first have the times and names {by_round[1]}")
    return bool(by_round[1]) and alike == rounds - 1 and bool((np.subtract(memory[-1], memory[0]) <= 10).all())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=48)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WHOVOX_HOME"] = folder
        sys.exit(not soak(Path(folder), parser.parse_args().hours * 3600 // ROUND_S))
