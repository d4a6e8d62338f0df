"""The audio and galleries that speed.py and sweep.py time things on."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from common import RATE, WHOVOX, Cost, cost, longest_recordings, with_shared
from threadpoolctl import threadpool_limits

from whovox.runners.process import ONE_THREAD

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]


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

    def recording(self, seconds: int) -> Path:
        """The readers one after another, over and over."""
        if not (path := self.work / f"{seconds}s.wav").exists():
            speech = np.concatenate(list(islice(self.cut("eval/*/*.opus", RATE, RATE), seconds)))
            soundfile.write(path, np.resize(speech, seconds * RATE), RATE)
        return path

    @cached_property
    def crowd(self) -> Path:
        """Models are the same size however much was enrolled, so 10,000 short stretches stand in for as many people."""
        stretches = islice(self.cut("background/*/*", 5 * RATE, 5 * RATE // 2), 10_600)
        pieces = ((f"{at:05}/a", samples) for at, samples in enumerate(stretches))
        if not (gallery := self.work / "crowd.db").exists():
            enrol = [WHOVOX, "enroll", "--from", self.write("crowd", pieces), "--gallery", gallery]
            subprocess.run(enrol, capture_output=True)  # a few stretches have too little speech
        return gallery

    def gallery_path(self, system: str, count: int) -> Path:
        return self.work / f"{system}{count}.{'db' if system == 'whovox' else 'npz'}"

    def gallery(self, system: str, count: int) -> Path:
        if not self.gallery_path(system, count).exists():
            self.enrol(system, count)
        return self.gallery_path(system, count)

    def enrol(self, system: str, count: int) -> Cost:
        (path := self.gallery_path(system, count)).unlink(missing_ok=True)
        if system == "whovox":
            return cost(WHOVOX, "enroll", "--from", self.voices(count), "--gallery", path)
        return cost(*PEER, system, "enroll", path, self.voices(count))

    def identify(self, systems: Sequence[str], count: int, clips: list[Path], runs: int) -> list[float]:
        """Each system's median. They take turns, so that a slow spell of the machine falls on all."""
        starts = {each: [*PEER, each, "identify"] for each in systems} | {"whovox": [WHOVOX, "identify", "--gallery"]}
        commands = [[*starts[each], self.gallery(each, count)] for each in systems]
        for command in commands:
            cost(*command, clips[0])
        times = [[cost(*command, *clips).wall_s for command in commands] for _ in range(runs)]
        return np.median(times, axis=0).tolist()


@contextmanager
def from_options(description: str, parts: Sequence[Callable[[Bench], Any]]) -> Iterator[list[Callable[[], Any]]]:
    """The parts that the command line asks for, each ready to be run."""
    parser, named = with_shared(description), {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=named, default=named)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep audio and galleries for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        bench = Bench(options.shared.absolute(), (options.keep or Path(scratch)).absolute())
        yield [partial(named[name], bench) for name in options.only]
