"""Folders of recordings: one for each speaker."""

import logging
from collections.abc import Iterable
from pathlib import Path

from whovox.models.errors import WhovoxError
from whovox.models.gallery import clean_name

_ENDINGS = """3g2 3gp 8svx aac ac3 adts aif aifc aiff amr ape au avi awb caf eac3 flac flv g722 gsm m4a m4b m4v mka
    mkv mov mp2 mp3 mp4 mpeg mpg nist oga ogg ogv opus rf64 snd sph spx ts tta voc w64 wav wave weba webm wma wmv wv"""
AUDIO_ENDINGS = frozenset(f".{ending}" for ending in _ENDINGS.split())

log = logging.getLogger(__name__)


def recordings(folder: Path) -> list[Path]:
    """The audio files in and below a folder. Whatever else is there is logged as skipped."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not _is_hidden(path):
            found += recordings(path)
        elif path.suffix.lower() in AUDIO_ENDINGS and not _is_hidden(path):
            found.append(path)
        else:
            log.info("Skipped %s: not audio", path)
    return found


def expand(paths: Iterable[str]) -> list[str]:
    """Paths as the user gave them, with each folder replaced by its recordings."""
    expanded = []
    for path in paths:
        found = [*map(str, recordings(Path(path)))] if path and Path(path).is_dir() else [path]
        if not found:
            raise WhovoxError(f"{path} has no audio in it")
        expanded += found
    return expanded


def by_speaker(folder: Path) -> dict[str, list[Path]]:
    """The recordings in each subfolder, under that subfolder's name."""
    if not folder.is_dir():
        raise WhovoxError(f"{folder} is not a folder")
    speakers: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or _is_hidden(path):
            log.info("Skipped %s: not a speaker's folder", path)
        elif found := recordings(path):
            speakers.setdefault(clean_name(path.name), []).extend(found)
        else:
            log.info("Skipped %s: no audio in it", path)
    if not speakers:
        raise WhovoxError(f"{folder} has no recordings laid out as SPEAKER/FILE")
    return speakers


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"
