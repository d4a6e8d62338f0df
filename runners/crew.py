"""Starting and ending worker processes."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

import msgspec

from whovox.bus.local import Endpoint
from whovox.runners.plan import Plan
from whovox.runners.process import ONE_THREAD

BRIEF_VARIABLE = "WHOVOX_WORKER"


class Brief(msgspec.Struct):
    """All that a worker is told. It travels in the environment, which other users cannot read."""

    id: bytes
    slot: str
    runner: Endpoint
    plan: Plan
    swap: Sequence[str] = ()  # settings to try: a stage that fails must do so in the worker, not in the runner


def launch(brief: Brief) -> subprocess.Popen[bytes]:
    environment = {**dict.fromkeys(ONE_THREAD, "1"), **os.environ, BRIEF_VARIABLE: msgspec.json.encode(brief).decode()}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "whovox.runners.worker", brief.slot],
        env=environment,
        stdin=None if brief.slot == "capture" else subprocess.DEVNULL,
        stdout=sys.__stderr__,  # a stage's prints must not land among the verdicts
        start_new_session=True,
    )


def dismiss(process: subprocess.Popen[bytes]) -> None:
    """Workers hold nothing that needs saving: the gallery's writes are atomic."""
    process.kill()
    process.wait()


def cause_of_exit(code: int) -> str:
    return (
        f"it exited with status {code}" if code >= 0 else f"it was ended by signal {-code}, {signal.strsignal(-code)}"
    )
