"""For tests that feed whovox from other programs."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from support import TURNS, finals, wait_for
from whovox.bus.messages import Block, Format, Open

MODES = pytest.mark.parametrize("mode", [[], ["--in-process"]], ids=["processes", "in-process"])
OPENING = Open(stream="0", format=Format("samples", 16_000), source="test")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"{name} is not installed")


def ffmpeg(*arguments):
    command = [program("ffmpeg"), "-v", "error", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def port_of(running):
    """The port that a source given port 0 has taken. It must be on loopback, as no host was named."""

    def announced():
        assert running.poll() is None, running.err
        return re.search(r"Listening on \w+://(.*):(\d+)\n", running.err)

    host, port = wait_for(announced).groups()
    assert host == "127.0.0.1"
    return int(port)


def nearest(verdicts):
    """Each turn's best candidate: what a connection must get right, wherever the threshold lies."""
    return [verdict["candidates"][0]["speaker"] for verdict in finals(verdicts) if verdict["candidates"]]


def assert_first_turns(verdicts):
    """The conversation's first two turns, by the right voices at the right times."""
    assert nearest(verdicts) == [name for name, _, _ in TURNS[:2]]
    spans = [(verdict["start"], verdict["end"]) for verdict in finals(verdicts)]
    np.testing.assert_allclose(spans, [turn[1:] for turn in TURNS[:2]], atol=0.4)


def heard(messages):
    """The samples of each stream, by channel, with silence where it has no blocks."""
    channels, samples = {}, {}
    for message in messages:
        if isinstance(message, Open):
            channels[message.stream] = message.channel
            samples[message.channel] = np.empty(0, np.float32)
        elif isinstance(message, Block):
            before = samples[channels[message.stream]]
            assert message.offset >= len(before)
            samples[channels[message.stream]] = np.append(
                np.pad(before, (0, message.offset - len(before))), message.data
            )
    return samples


def delayed(samples, seconds, rate=16_000):
    return np.pad(samples, (round(seconds * rate), 0))[: len(samples)]
