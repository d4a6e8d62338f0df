"""Where a user's state lives, and how it is written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def home(*parts: str) -> Path:
    """A path under WHOVOX_HOME, or under the platform's folder for user data."""
    root = os.environ.get("WHOVOX_HOME") or platformdirs.user_data_dir("whovox", appauthor=False)
    return Path(root).expanduser().absolute().joinpath(*parts)


def gallery_path(path: str | Path | None) -> Path:
    return Path(path).expanduser().absolute() if path else home("gallery.db")


@contextmanager
def write_private(path: Path) -> Iterator[BinaryIO]:
    """Write a file that its owner alone can read, and that appears whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
