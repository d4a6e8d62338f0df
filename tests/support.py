"""What many tests need: the demo's clips as speech, and the installed command."""

import json
import os
import subprocess
import sys
import time
from functools import cache
from importlib.resources import files
from pathlib import Path

import soundfile

CLIPS = Path(str(files("whovox.runners") / "demo_clips"))
LJSPEECH, JOHN, CONVERSATION = (CLIPS / f"{name}.opus" for name in ("ljspeech", "john", "conversation"))
# Who speaks in the conversation, and from when to when. The third is never enrolled.
TURNS = [
    ("ljspeech", 1.0, 5.6),
    ("john", 6.6, 11.9),
    (None, 12.9, 17.9),
    ("john", 18.9, 25.0),
    ("ljspeech", 26.0, 31.1),
]
RATE = 16_000
COMMAND = str(Path(sys.executable).with_name("whovox"))
REPOSITORY = Path(__file__).parents[1]


@cache
def samples_of(path):
    return soundfile.read(path, dtype="float32")[0]


def turn(index):
    _, start, end = TURNS[index]
    return samples_of(CONVERSATION)[round(start * RATE) : round(end * RATE)]


def write(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def whovox(*arguments, status=0, env=None, **options):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert status is None or done.returncode == status, done.stderr
    return done


def records(text):
    """The whole lines of JSON in what a command has printed so far."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def whovox_json(*arguments, **options):
    return records(whovox(*arguments, "--json", **options).stdout)


def finals(verdicts):
    return [verdict for verdict in verdicts if verdict["final"]]


def wait_for(condition, timeout_s=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Launched(subprocess.Popen):
    """A command whose output goes to files, which can be read at any time."""

    def __init__(self, command, stem, **options):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            super().__init__([*map(str, command)], stdout=out, stderr=err, **options)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def records(self):
        return records(self.out)


class Launcher:
    def __init__(self, folder):
        self._folder, self._started = folder, []

    def __call__(self, *arguments, program=(COMMAND,), **options):
        stem = self._folder / f"launched{len(self._started)}"
        self._started.append(Launched([*program, *arguments], stem, **options))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
