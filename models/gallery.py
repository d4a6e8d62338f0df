"""The gallery: one SQLite file of enrolment samples as they arrived, with a cache of the models built from them."""

import hashlib
import os
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from whovox.models.errors import UsageError, WhovoxError, suggest

APPLICATION_ID = int.from_bytes(b"wvox")
FORMAT_VERSION = 1
LONGEST_NAME = 200
SPEAKERS_PER_WRITE = 50  # each write waits for the disk, and keeps a running server waiting

_SCHEMA = (
    "CREATE TABLE speakers (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE samples (
        id INTEGER PRIMARY KEY AUTOINCREMENT, speaker INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE,
        digest BLOB NOT NULL, label TEXT NOT NULL, channel INTEGER NOT NULL, front_end TEXT, speech_s REAL NOT NULL,
        data BLOB NOT NULL, UNIQUE (speaker, digest))""",
    "CREATE INDEX sample_lengths ON samples (speaker, speech_s)",
    """CREATE TABLE models (
        speaker INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE, key TEXT NOT NULL, stamp INTEGER NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (speaker, key))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Sample(NamedTuple):
    label: str  # a file's name, whose ending tells formats without a header apart
    data: bytes  # an audio file or, if `front_end` is set, an .npz of `frames` and `mask`
    channel: int = 0
    front_end: str | None = None
    speech_s: float = 0.0

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest() + self.channel.to_bytes(2)


class Speaker(NamedTuple):
    name: str
    samples: int
    speech_s: float
    id: int
    stamp: int  # the newest sample's id: it changes whenever the speaker's models must


def clean_name(name: str) -> str:
    """One spelling for each name, whichever Unicode form a keyboard or file system gave it in."""
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        raise UsageError(f"{name[:40]!r} cannot be a name: use 1 to {LONGEST_NAME} printable characters")
    return name


class Gallery:
    def __init__(self, path: Path, create: bool = True) -> None:
        self.path = path
        self._writes = 0
        if not path.exists():
            if not create:
                raise WhovoxError(f"there is no gallery at {path}: enrol someone with `whovox enroll NAME AUDIO`")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self._explained():
            self._db = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
            # With a rollback journal and secure_delete, a removed voice stays in no file.
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA")
            if self._is_blank():
                path.chmod(0o600)
                self._db.execute("PRAGMA auto_vacuum = FULL")
                with self._writing():
                    for statement in _SCHEMA if self._is_blank() else ():
                        self._db.execute(statement)
            if self._pragma("application_id") != APPLICATION_ID:
                raise WhovoxError(f"{path} is not a whovox gallery")
            if (version := self._pragma("user_version")) > FORMAT_VERSION:
                raise WhovoxError(f"{path} has gallery format {version}: upgrade whovox to open it")

    def close(self) -> None:
        self._db.close()

    @property
    def revision(self) -> tuple[int, int]:
        """Changes whenever any process changes who is enrolled."""
        with self._explained():
            return self._pragma("data_version"), self._writes

    def speakers(self) -> list[Speaker]:
        return self._speakers("")

    def find(self, name: str) -> Speaker | None:
        return next(iter(self._speakers("WHERE name = ?", clean_name(name))), None)

    def speaker(self, name: str) -> Speaker:
        if speaker := self.find(name):
            return speaker
        raise WhovoxError(f"nobody is enrolled as {name!r}{suggest(name, (each.name for each in self.speakers()))}")

    def samples(self, speaker: Speaker) -> list[Sample]:
        """In an order that does not depend on the order of enrolment."""
        query = f"SELECT {', '.join(Sample._fields)} FROM samples WHERE speaker = ? AND id <= ? ORDER BY digest"
        with self._explained():
            return [Sample(*row) for row in self._db.execute(query, (speaker.id, speaker.stamp))]

    def add(self, name: str, samples: Sequence[Sample], models: Mapping[str, bytes] = {}) -> Speaker:
        """Store samples that the speaker does not have yet. `models` are kept if these are all the samples."""
        with self._writing():
            return self._add(name, samples, models)

    def _add(self, name: str, samples: Sequence[Sample], models: Mapping[str, bytes]) -> Speaker:
        name, digests = clean_name(name), {sample.digest: sample for sample in samples}
        insert = f"""INSERT OR IGNORE INTO samples (speaker, digest, {", ".join(Sample._fields)})
                     SELECT id, ?, ?, ?, ?, ?, ? FROM speakers WHERE name = ?"""
        self._db.execute("INSERT OR IGNORE INTO speakers (name) VALUES (?)", (name,))
        self._db.executemany(insert, ((digest, *sample, name) for digest, sample in digests.items()))
        speaker = self.speaker(name)
        self._db.execute("DELETE FROM models WHERE speaker = ? AND stamp != ?", (speaker.id, speaker.stamp))
        if speaker.samples == len(digests):
            self._store_models((speaker, key, data) for key, data in models.items())
        return speaker

    def rename(self, old: str, new: str) -> None:
        with self._writing():
            speaker = self.speaker(old)
            if self.find(new) not in (None, speaker):
                raise WhovoxError(f"someone is already enrolled as {new!r}")
            self._db.execute("UPDATE speakers SET name = ? WHERE id = ?", (clean_name(new), speaker.id))

    def remove(self, *names: str) -> None:
        with self._writing():
            self._db.executemany("DELETE FROM speakers WHERE id = ?", [(self.speaker(name).id,) for name in names])

    def copy_to(self, other: "Gallery", speakers: Sequence[Speaker]) -> list[Speaker]:
        copied = []
        for at in range(0, len(speakers), SPEAKERS_PER_WRITE):
            some = speakers[at : at + SPEAKERS_PER_WRITE]
            with other._writing():
                copied += [other._add(speaker.name, self.samples(speaker), {}) for speaker in some]
        return copied

    def model(self, speaker: Speaker, key: str) -> bytes | None:
        query = "SELECT data FROM models WHERE speaker = ? AND key = ? AND stamp = ?"
        with self._explained():
            row = self._db.execute(query, (speaker.id, key, speaker.stamp)).fetchone()
        return row[0] if row else None

    def cache_models(self, models: Iterable[tuple[Speaker, str, bytes]]) -> None:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._store_models(models)

    def _store_models(self, models: Iterable[tuple[Speaker, str, bytes]]) -> None:
        # Selecting from speakers leaves out anyone who was removed while their model was being built.
        insert = "INSERT OR REPLACE INTO models SELECT id, ?, ?, ? FROM speakers WHERE id = ?"
        self._db.executemany(insert, ((key, speaker.stamp, data, speaker.id) for speaker, key, data in models))

    def _speakers(self, condition: str, *values: str) -> list[Speaker]:
        query = f"""SELECT name, count(*), round(sum(speech_s), 2), speakers.id, max(samples.id) FROM speakers
                    JOIN samples ON speaker = speakers.id {condition} GROUP BY name ORDER BY name"""
        with self._explained():
            return [Speaker(*row) for row in self._db.execute(query, values)]

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _is_blank(self) -> bool:
        return not self._db.execute("SELECT 1 FROM sqlite_master").fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._writes += 1
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise WhovoxError(f"the gallery {self.path} cannot be used: {error}") from error
