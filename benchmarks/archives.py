"""Time and memory of `whovox identify` on a large batch, on one core and on all of them. Linux only.

python benchmarks/archives.py [--shared FOLDER] [--files 1000 10000] [--jobs 1 2]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import soundfile
from common import WHOVOX, head, row, with_shared

SPEAKERS, CLIP_S = 30, 2


def lay_out(readers: list[Path], folder: Path, count: int) -> None:
    folder.mkdir()
    recordings = [soundfile.read(reader / "cross.opus", dtype="int16") for reader in readers]
    for at in range(count):
        samples, rate = recordings[at % len(recordings)]
        start = at * 997 % (len(samples) - CLIP_S * rate)
        soundfile.write(folder / f"{at:05}.wav", samples[start : start + CLIP_S * rate], rate)


def measure(command: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the most megabytes that its processes held together."""
    began, cpu, peak = time.perf_counter(), {}, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.25)
    if process.returncode:
        sys.exit("whovox failed")
    return time.perf_counter() - began, sum(cpu.values()), peak / 1e6


def main() -> None:
    parser = with_shared(__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, os.cpu_count()])
    args = parser.parse_args()
    readers = sorted((args.shared / "speech/eval").iterdir())[:SPEAKERS]
    with tempfile.TemporaryDirectory() as scratch:
        gallery, voices = f"--gallery={scratch}/gallery.db", Path(scratch, "voices")
        for reader in readers:
            (voices / reader.name).mkdir(parents=True)
            (voices / reader.name / "enroll.opus").write_bytes((reader / "enroll.opus").read_bytes())
        measure([WHOVOX, "enroll", "--from", str(voices), gallery])
        measure([WHOVOX, "identify", str(readers[0] / "same.opus"), gallery])  # any first-run compile
        head("files", "jobs", "wall s", "CPU s", "peak MB (PSS)")
        for count in args.files:
            lay_out(readers, clips := Path(scratch, str(count)), count)
            for jobs in args.jobs:
                wall, cpu, peak = measure([WHOVOX, "identify", str(clips), gallery, f"--jobs={jobs}"])
                row(f"{count:,}", str(jobs), f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.0f}")


if __name__ == "__main__":
    main()
