"""How a running pipeline is found by its name, and what it tells those who look."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
from filelock import FileLock, Timeout

from whovox.bus.local import Endpoint
from whovox.models.errors import UsageError, WhovoxError, suggest
from whovox.models.home import home, write_private

DEFAULT_NAME = "default"
STATUS_TOPIC = "status"
LONGEST_FOLDER = 80  # the path of a Unix socket ends at about 100 bytes


class Connection(msgspec.Struct):
    """The connection file, `run/NAME.json` in the user's home."""

    folder: str
    control: Endpoint
    taps: Endpoint
    slots: list[str]  # those that can be tapped


class ProcessStatus(msgspec.Struct):
    slot: str
    stage: str
    pid: int
    state: str
    streams: int
    messages: int  # taken in so far; for a source, given out
    throughput: float  # messages a second, lately
    backlog: int  # messages waiting at the slot
    host: str = ""  # the name of its key, if it runs on another host


class Claim:
    """A name, held until `release` or the death of the process, with a folder that other users cannot enter."""

    def __init__(self, name: str | None, stem: str = DEFAULT_NAME) -> None:
        home("run").mkdir(mode=0o700, parents=True, exist_ok=True)
        for self.name in [name] if name else (stem + (f"-{at}" if at > 1 else "") for at in count(1)):
            self._lock = FileLock(_path(self.name, ".lock"))
            with suppress(Timeout):
                self._lock.acquire(timeout=0.1)  # someone who is only looking holds it for an instant
                break
        else:
            raise WhovoxError(f"a pipeline named {name!r} is running already: give this one another --name")
        with suppress(OSError):
            _clear(self.name, Path(_path(self.name, ".folder").read_text()))  # left by a runner that was killed
        short = len(tempfile.gettempdir().encode()) < LONGEST_FOLDER - 16 or not Path("/tmp").is_dir()
        self.folder = Path(tempfile.mkdtemp(prefix="whovox-", dir=None if short else "/tmp"))
        _path(self.name, ".folder").write_text(str(self.folder))

    def announce(self, connection: Connection) -> None:
        with write_private(_path(self.name, ".json")) as file:
            file.write(msgspec.json.encode(connection))

    def release(self) -> None:
        _clear(self.name, self.folder)
        self._lock.release()


def find(name: str | None, wait: bool = False) -> Connection:
    """The pipeline of that name, or the only one. With `wait`, one that is yet to start will do."""
    while True:
        running = dict(_running())
        if name in running or (name is None and len(running) == 1):
            return running[name or next(iter(running))]
        if name is None and running:
            raise UsageError(f"several pipelines are running ({', '.join(running)}): pick one with --name")
        if not wait:
            raise WhovoxError(
                f"no pipeline{f' named {name!r}' if name else ''} is running{suggest(name or '', running)}"
            )
        time.sleep(0.05)


def _running() -> Iterator[tuple[str, Connection]]:
    for path in sorted(home("run").glob("*.json")):
        try:
            with FileLock(path.with_suffix(".lock"), timeout=0):
                continue
        except Timeout:
            with suppress(FileNotFoundError):
                yield unquote(path.stem), _read(unquote(path.stem))


def _path(name: str, suffix: str) -> Path:
    return home("run", quote(name, safe="") + suffix)


def _read(name: str) -> Connection:
    return msgspec.json.decode(_path(name, ".json").read_bytes(), type=Connection)


def _clear(name: str, folder: Path) -> None:
    _path(name, ".json").unlink(missing_ok=True)
    if folder.name.startswith("whovox-"):
        shutil.rmtree(folder, ignore_errors=True)
    _path(name, ".folder").unlink(missing_ok=True)
