"""Pairing: the allow-list that a listener keeps, and the key file that a caller is given."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import zmq
from filelock import FileLock

from whovox.bus.curve import Credentials, split_address
from whovox.models.errors import UsageError, WhovoxError, suggest
from whovox.models.home import home, write_private

Right = Literal["identify", "enroll", "work"]

log = logging.getLogger(__name__)


class Grant(msgspec.Struct):
    public: str
    rights: tuple[Right, ...]
    paired: date


class _Ring(msgspec.Struct):
    public: str
    secret: str
    grants: dict[str, Grant] = {}


class KeyFile(msgspec.Struct):
    name: str
    credentials: Credentials
    rights: tuple[Right, ...]
    front_end: dict[str, dict[str, Any]]  # the tables of the slots that a terminal runs
    whovox_key: Annotated[int, msgspec.Meta(ge=1, le=1)] = 1

    @staticmethod
    def read(path: Path, right: Right) -> "KeyFile":
        """Copying a file tends to open it to other users, so it is closed again here."""
        try:
            key = msgspec.json.decode(path.read_bytes(), type=KeyFile)
        except msgspec.DecodeError as error:
            raise UsageError(f"{path} is not a key file from `whovox pair`: {error}") from error
        if right not in key.rights:
            how = {"identify": "without --worker", "enroll": "with --enroll", "work": "with --worker"}[right]
            raise UsageError(f"the key {key.name!r} has no right to {right}: pair one {how}")
        if os.name == "posix" and path.stat().st_mode & 0o077:
            log.warning("Other users could read %s, so it is being closed to them", path)
            path.chmod(0o600)
        return key


class Keyring:
    """This user's own key pair, and whom it lets in. A caller's secret is never kept here."""

    def __init__(self) -> None:
        self._path = home("keys.json")
        self._cached: tuple[object, dict[str, Grant]] = (None, {})

    def secret(self) -> str:
        with self._editing() as ring:
            return ring.secret

    def grants(self) -> dict[str, Grant]:
        """By name, as the file has them now."""
        if not self._path.exists():
            return {}
        status = self._path.stat()
        if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._cached[0]:
            self._cached = version, self._read().grants
        return self._cached[1]

    def holders(self, right: Right) -> dict[str, str]:
        """The names of those who have a right, by public key."""
        return {grant.public: name for name, grant in self.grants().items() if right in grant.rights}

    def pair(self, name: str, rights: tuple[Right, ...], front_end: dict[str, dict[str, Any]], output: Path) -> None:
        public, secret = _new_pair()
        with self._editing() as ring:
            if name in ring.grants:
                raise WhovoxError(f"{name!r} is paired already: pick another name, or `whovox keys revoke` it first")
            if output.exists():
                raise WhovoxError(f"{output} exists already")
            key = KeyFile(name, Credentials(public, secret, ring.public), rights, front_end)
            with write_private(output) as file:
                file.write(msgspec.json.format(msgspec.json.encode(key)) + b"\n")
            ring.grants[name] = Grant(public, rights, date.today())

    def revoke(self, *names: str) -> None:
        with self._editing() as ring:
            for name in dict.fromkeys(names):
                if not ring.grants.pop(name, None):
                    raise WhovoxError(f"no key is named {name!r}{suggest(name, ring.grants)}")

    def _read(self) -> _Ring:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Ring)
        except msgspec.DecodeError as error:
            raise WhovoxError(f"{self._path} is damaged: {error}") from error

    @contextmanager
    def _editing(self) -> Iterator[_Ring]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock"), mode=0o600):
            ring = self._read() if self._path.exists() else _Ring(*_new_pair())
            yield ring
            with write_private(self._path) as file:
                file.write(msgspec.json.format(msgspec.json.encode(ring)))
                file.flush()
                os.fsync(file.fileno())  # a power cut must not bring a revoked key back


def checked(address: str) -> str:
    try:
        split_address(address)
    except ValueError as error:
        raise UsageError(str(error)) from error
    return address


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()
