"""A tap kept in a file: a magic line, then messages, each behind its length as four big-endian bytes."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from whovox.bus.codec import WireError, decode, encode
from whovox.bus.messages import AnyMessage

MAGIC = b"whovox tap\n"
LONGEST_MESSAGE = 1 << 26


def is_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def create(path: Path) -> BinaryIO:
    """A recording holds someone's voice, so its owner alone may read it."""
    file = open(path, "wb", opener=partial(os.open, mode=0o600))  # noqa: SIM115 (the caller closes it)
    file.write(MAGIC)
    return file


def append(file: BinaryIO, message: AnyMessage) -> None:
    wire = encode(message)
    file.write(len(wire).to_bytes(4) + wire)
    file.flush()


def read(path: Path) -> Iterator[AnyMessage]:
    """Every whole message: a recorder that was killed may have left half of one at the end."""
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        while len(prefix := file.read(4)) == 4:
            size = int.from_bytes(prefix)
            if size > LONGEST_MESSAGE:
                raise WireError(f"a message claims {size} bytes")
            if len(wire := file.read(size)) == size:
                yield decode(wire, AnyMessage)
