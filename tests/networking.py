"""Servers, terminals that a test feeds by hand, and bare connections that can say anything."""

import os
import re
import socket
import subprocess
from functools import cache

import numpy as np
import zmq

from support import COMMAND, CONVERSATION, RATE, finals, samples_of, wait_for, whovox_json
from whovox import Whovox
from whovox.bus import local
from whovox.bus.codec import decode, encode
from whovox.bus.curve import Refused
from whovox.bus.link import Downward, Hello
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.runners.network.keys import KeyFile, Keyring
from whovox.runners.pipeline import Pipeline

# The default terminal with a scorer that starts quickly: these tests start dozens of processes.
LIGHT = """
extends = false
mfcc.use = "wide"
vad.use = "percentile"
quantize.use = "transform"
identify = { use = "gmm", mixtures = 4, cohort = 0, turns = false }
adapt.use = "none"
decide.use = "nbest"
"""
MID_TURN_S = 9.5  # of the conversation: the first turn is over, and the second is under way


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def pair(folder, name, *rights, pipeline="default"):
    tables = Pipeline.load(pipeline).tables
    Keyring().pair(name, rights or ("identify",), {slot: tables[slot] for slot in TERMINAL}, folder / f"{name}.key")
    return folder / f"{name}.key"


def listening(server):
    def address():
        assert server.poll() is None, server.err
        return re.search(r"Listening on (\S+)\n", server.err)

    return wait_for(address)[1]


@cache
def conversation():
    return (samples_of(CONVERSATION) * 32767).astype(np.int16)


def undisturbed(pipeline, samples=None):
    with Whovox(pipeline=pipeline) as vox:
        return outcomes(each.as_dict() for each in vox.run(conversation() if samples is None else samples, RATE))


def outcomes(verdicts):
    """Final verdicts, less where they came from."""
    return [{k: v for k, v in each.items() if k not in ("source", "terminal")} for each in finals(verdicts)]


def workers(name, slot):
    rows = whovox_json("status", "--name", name, status=None)
    return [row for row in rows if row["slot"] == slot and row["state"] == "running"]


class Speaker:
    """A command that is played the conversation on its standard input, as far as the test says."""

    def __init__(self, launch, command, *arguments, before=(), **options):
        source = ["-", "--set", f"capture.raw=s16le:{RATE}", "--json"]
        self.process = launch(
            command, *source, *arguments, program=(*before, COMMAND), stdin=subprocess.PIPE, **options
        )
        self._played = 0

    @property
    def outcomes(self):
        return outcomes(self.process.records)

    def play(self, until_s=None, verdicts=0):
        stop = len(conversation()) if until_s is None else round(until_s * RATE)
        self.process.stdin.write(conversation()[self._played : stop].tobytes())
        self.process.stdin.flush()
        self._played = stop
        wait_for(lambda: len(self.outcomes) >= verdicts or self.process.poll() is not None)
        assert len(self.outcomes) >= verdicts, self.process.err
        return self

    def finish(self):
        self.play().process.stdin.close()
        assert self.process.wait() == 0, self.process.err
        return self.outcomes


def terminal(launch, address, key, *arguments, **options):
    return Speaker(launch, "terminal", "--server", address, "--key", key, *arguments, **options)


def elsewhere(folder):
    """The environment of another machine, which has no gallery and no keys."""
    return os.environ | {"WHOVOX_HOME": str(folder / "elsewhere")}


@cache
def link_format():
    return Assembly(Pipeline.load()).probe(TERMINAL)["quantize"].output


class Bare:
    """One connection with a real key and no manners."""

    def __init__(self, address, key, right="identify", **options):
        credentials = KeyFile.read(key, right).credentials
        keys = {"publickey": credentials.public, "secretkey": credentials.secret, "serverkey": credentials.server}
        options = {f"curve_{name}": value.encode() for name, value in keys.items()} | options
        self.socket = local.make_socket(zmq.DEALER, reconnect_ivl=-1, rcvtimeo=60_000, sndhwm=0, **options)
        self._gone = self.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self.socket.connect(address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.disable_monitor()
        self._gone.close(0)
        self.socket.close(0)

    def send(self, *messages):
        for message in messages:
            self.socket.send(message if isinstance(message, bytes) else encode(message))

    def greet(self):
        self.send(Hello(os.urandom(16), link_format()))
        return self.receive()

    def receive(self, until=object):
        while True:
            if (wire := self.socket.recv()) and isinstance(message := decode(wire, Downward | Refused), until):
                return message

    def is_cut_off(self):
        """Sooner than silence alone would have it."""
        return bool(self._gone.poll(10_000))
