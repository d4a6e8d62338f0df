"""Folders of recordings: one for each speaker."""

import logging
from collections.abc import Iterable
from pathlib import Path

from whovox.models.errors import WhovoxError
from whovox.models.gallery import clean_name
from whovox.runners import dictation
from whovox.runners.assembly import Assembly
from whovox.runners.inputs import Piped
from whovox.runners.pipeline import Pipeline
from whovox.stages.registry import is_microphone, is_pipe
from whovox.stages.sources.pipe import Reader

_ENDINGS = """3g2 3gp 8svx aac ac3 adts aif aifc aiff amr ape au avi awb caf eac3 flac flv g722 gsm m4a m4b m4v mka
    mkv mov mp2 mp3 mp4 mpeg mpg nist oga ogg ogv opus rf64 snd sph spx ts tta voc w64 wav wave weba webm wma wmv wv"""
AUDIO_ENDINGS = frozenset(f".{ending}" for ending in _ENDINGS.split())

log = logging.getLogger(__name__)


def recordings(folder: Path) -> list[Path]:
    """The audio files in and below a folder. Whatever else is there is logged as skipped."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and any(map(path.samefile, (folder, *folder.parents))):
            log.info("Skipped %s: a link to a folder that it is in", path)
        elif path.is_dir() and not _is_hidden(path):
            found += recordings(path)
        elif path.suffix.lower() in AUDIO_ENDINGS and not _is_hidden(path):
            found.append(path)
        else:
            log.info("Skipped %s: not audio", path)
    return found


def piped(path: str, pipeline: Pipeline) -> str:
    """`-` or a named pipe, read to its end so that it can serve as a file. Any other path stays as it is."""
    if not is_pipe(path):
        return path
    return Piped(path).drain(Reader(path, pipeline.filled("capture", "pipe").config.raw))


def expand(paths: Iterable[str], pipeline: Pipeline) -> list[str]:
    """Paths as the user gave them, with each folder replaced by its recordings."""
    expanded = []
    for path in paths:
        found = [*map(str, recordings(Path(path)))] if path and Path(path).is_dir() else [piped(path, pipeline)]
        if not found:
            raise WhovoxError(f"{path} has no audio in it")
        expanded += found
    return expanded


def to_enrol(sources: Iterable[str], assembly: Assembly) -> list[str]:
    """As `expand`, and a microphone is recorded until it has given enough speech."""
    assembly.probe()  # a pipeline that cannot work is refused before anyone has spoken
    heard = [dictation.record(assembly, each) if is_microphone(each) else each for each in sources]
    return expand(heard, assembly.pipeline)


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
