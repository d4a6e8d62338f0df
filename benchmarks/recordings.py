"""What reading audio costs: a short WAV, and recordings of 20 minutes and three hours through each command.

Run: python benchmarks/recordings.py [MINUTES...]
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import soundfile

from whovox.stages.sources.files import Audio

RATE = 16_000
CLIPS = Path(str(files("whovox.runners") / "demo_clips"))
WHOVOX = str(Path(sys.executable).with_name("whovox"))


def measured(*arguments: object) -> str:
    """CPU time, and the peak memory of the largest process."""
    process = subprocess.Popen([WHOVOX, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{usage.ru_utime + usage.ru_stime:6.1f} s of CPU {usage.ru_maxrss / 1024:6.0f} MB"


def main(folder: Path) -> None:
    os.environ["WHOVOX_HOME"] = str(folder)
    speech, path = soundfile.read(CLIPS / "john.opus", dtype="float32")[0], folder / "recording.wav"
    soundfile.write(path, speech[: 5 * RATE], RATE)
    times = []
    for _ in range(500):
        began = time.process_time()
        list(Audio.of_file(path).read())
        times.append(time.process_time() - began)
    print(f"open and decode a 5 s WAV: {np.median(times) * 1000:.2f} ms")
    measured("enroll", "john", CLIPS / "john.opus")
    measured("identify", path)
    for minutes in map(int, sys.argv[1:] or (20, 180)):
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for _ in range(minutes):
                file.write(np.resize(speech, 60 * RATE))
        for command in (["identify"], ["run", "--in-process"], ["enroll", "--gallery", folder / f"{minutes}.db", "a"]):
            print(f"{minutes:4} min  {command[0]:9}", measured(*command, path), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
