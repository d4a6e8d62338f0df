"""Times the commands, the Python API, each source and each stage, on a small input and a large one. Linux only.

python benchmarks/sweep.py [--shared FOLDER] [--only PART...] [--keep FOLDER]

Prints the second table of docs/speed.md. Commands are whole processes on one core, with 30 speakers enrolled.
"""

import shlex
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import soxr
from bench import Bench, from_options
from common import RATE, WHOVOX, cost, head, row, timed
from feeds import microphone, rtp, wyoming

from whovox import Whovox
from whovox.bus import recording
from whovox.bus.messages import Open
from whovox.runners.assembly import TERMINAL
from whovox.stages.sources.files import Audio

Rows = Iterator[tuple[str, ...]]  # the work, its two sizes, and what each cost

STAGES = ("quantize.use=none", "identify.encoder=false", "identify.use=vq", "identify.use=gmm", "adapt.use=none")
STAGES += ("adapt.use=ubm", "adapt.use=cohort", "adapt.use=tdbu", "adapt.measure=likelihood")
STAGES += ("decide.use=nbest", "decide.use=threshold")


def whole(*command: str | Path) -> str:
    spent = cost(*command)
    return f"{spent.wall_s:.1f} s, {spent.megabytes:.0f} MB"


def fresh(path: Path) -> Path:
    path.unlink(missing_ok=True)
    return path


def commands(bench: Bench) -> Rows:
    gallery, spare, clip = bench.gallery("whovox", 30), bench.work / "spare", bench.clips[0]
    whole(WHOVOX, "identify", "--gallery", gallery, bench.recording(60))  # any first-run compile
    on_audio: dict[str, Callable[[], list[str | Path]]] = {
        "`identify`": lambda: ["identify", "--gallery", gallery],
        "`enroll`": lambda: ["enroll", "--gallery", fresh(spare), "someone"],
        "`features`": lambda: ["features", "-o", spare],
    }
    for work, command in on_audio.items():
        yield work, "4 s, 3 hours", *(whole(WHOVOX, *command(), bench.recording(size)) for size in (4, 3 * 3600))
    galleries = gallery, bench.crowd
    for work, command in {
        "`verify`": lambda name: ["verify", name, clip],
        "`enroll` one more": lambda _: ["enroll", "someone", clip],
        "`speakers rename`": lambda _: ["speakers", "rename", "someone", "someone else"],
        "`speakers remove`": lambda _: ["speakers", "remove", "someone else"],
        "`speakers list`": lambda _: ["speakers", "list"],
        "`speakers export`": lambda _: ["speakers", "export", fresh(spare)],
    }.items():
        costs = [whole(WHOVOX, *command(Whovox(each).speakers()[0].name), "--gallery", each) for each in galleries]
        yield work, "30, 10,000 speakers", *costs
    fresh(spare)
    corpora = bench.voices(40), bench.voices(400)
    yield "`evaluate`", "40, 400 speakers", *(whole(WHOVOX, "evaluate", each, "--test-s", "5") for each in corpora)
    home = bench.work / "calibrated"
    costs = [whole("env", f"WHOVOX_HOME={home}", WHOVOX, "calibrate", each) for each in corpora]
    shutil.rmtree(home)
    yield "`calibrate`", "40, 400 speakers", *costs


def python(bench: Bench) -> Rows:
    samples = soundfile.read(bench.recording(600), dtype="float32")[0]
    with Whovox(shutil.copy(bench.gallery("whovox", 30), bench.work / "spare")) as vox:
        vox.identify(samples[: 60 * RATE], RATE)
        for work, sizes, call in (
            ("`Whovox.identify`", (1, 10), lambda audio: vox.identify(audio, RATE)),
            ("`Whovox.run`", (60, 600), lambda audio: list(vox.run(audio, RATE))),
            ("`Whovox.stream`, 10 ms chunks", (60, 600), lambda audio: list(vox.stream(audio.reshape(-1, 160), RATE))),
            ("`Whovox.enroll`", (4, 40), lambda audio: vox.enroll(str(len(audio)), audio, rate=RATE)),
        ):
            costs = [f"{timed(call, samples[RATE : (1 + size) * RATE])[1]:.0f} ms" for size in sizes]
            yield work, "{} s, {} s".format(*sizes), *costs


def sources(bench: Bench) -> Rows:
    gallery = bench.gallery("whovox", 30)
    run = [WHOVOX, "run", "--in-process", "--gallery", str(gallery)]
    whole(*run, bench.recording(120))  # warms the caches

    def costs(seconds: int) -> Iterator[tuple[str, str]]:
        samples, spare = soundfile.read(path := bench.recording(seconds), dtype="float32")[0], bench.work / "spare"
        yield "a WAV", whole(*run, path)
        yield "a pipe", whole("sh", "-c", f"cat {shlex.quote(str(path))} | {shlex.join(run)} -")
        soundfile.write(spare, np.outer(soxr.resample(samples, RATE, 48_000), [1, 0.5]), 48_000, format="FLAC")
        yield "48 kHz stereo FLAC", whole(*run, spare)
        narrow = soxr.resample(samples, RATE, 8000)
        first = np.arange(len(narrow)) // 40_000 % 2
        soundfile.write(spare, np.c_[narrow * first, narrow * (1 - first)], 8000, "ULAW", format="WAV")
        yield "a call with two parties", whole(*run, spare)
        assembly = Whovox(gallery).assembly
        audio = Audio.of_file(path).streams(Open(stream="0", format=assembly.samples))
        with recording.create(tap := fresh(bench.work / "spare.tap")) as file:
            for message in assembly.chain(TERMINAL).run(audio):
                recording.append(file, message)
        yield "a `quantize` tap", whole(*run, tap)
        yield "a microphone, unpaced", microphone(run, samples, bench.work)

    for (source, small), (_, large) in zip(costs(120), costs(1200), strict=True):
        yield f"`run --in-process` on {source}", "2, 20 minutes", small, large
    samples = soundfile.read(bench.recording(600), dtype="float32")[0]
    run.remove("--in-process")
    yield "`run` on RTP, two cores", "6, 60 calls", *(rtp(run, samples, calls) for calls in (6, 60))
    yield "the Wyoming proxy's delay", "3 s, 30 s", *(wyoming(run, samples, seconds) for seconds in (3, 30))


def stages(bench: Bench) -> Rows:
    gallery = shutil.copy(bench.gallery("whovox", 30), bench.work / "spare")
    choices = {f"`{name}`": (name, []) for name in ("default", "paper-emd", "paper-tth")}
    choices["`neural`"] = "neural", [f"identify.model={bench.model}"]
    choices |= {f"`{setting}`": ("default", [setting]) for setting in STAGES}
    tests = [list(islice(bench.cut("eval/*/cross.opus", size * RATE, 60 * RATE), 7)) for size in (3, 30)]
    for name, choice in choices.items():
        with Whovox(gallery, *choice) as vox:
            for _ in range(2):  # the first pass builds the models that these settings need
                times = [np.median([timed(vox.identify, clip, RATE)[1] for clip in clips]) for clips in tests]
        yield f"a verdict from {name}", "3 s, 30 s", *(f"{each:.0f} ms" for each in times)


if __name__ == "__main__":
    with from_options(__doc__, (commands, sources, python, stages)) as parts:
        head("work", "sizes", "small", "large")
        for part in parts:
            for cells in part():
                row(*cells)
