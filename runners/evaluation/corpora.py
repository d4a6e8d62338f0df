"""Corpora as people keep them: folders, manifests, Kaldi data directories and trial lists."""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from whovox.models.errors import WhovoxError
from whovox.runners import corpus
from whovox.runners.batch import ALL_CORES, Workers
from whovox.runners.evaluation import manifest, protocol
from whovox.runners.evaluation.protocol import Clip, Clips, Entry, Protocol, Trial
from whovox.runners.evaluation.survey import survey

log = logging.getLogger(__name__)


def read_corpus(
    source: str | Path,
    enroll_s: float | None = None,
    test_s: float | None = None,
    root: Path | None = None,
    channel: int | None = None,
    workers: Workers = ALL_CORES,
) -> tuple[Clips, Clips]:
    """Each speaker's enrolment and tests, from a folder per speaker, a manifest or a Kaldi data directory."""
    source = Path(source)
    if not source.exists():
        raise WhovoxError(f"there is no file or folder {source}")
    if source.is_file():
        listed = manifest.read(source, root or source.parent)
    else:
        listed = list(_kaldi(source, root) if (source / "wav.scp").exists() else _folders(source))
    entries: dict[object, Entry] = {}
    for entry in listed:
        entry = entry._replace(clip=entry.clip._replace(channel=channel)) if entry.clip.channel is None else entry
        first = entries.setdefault((entry.speaker, entry.enrols, entry.clip._replace(origin="")), entry)
        if first is not entry:
            log.info("Skipped %s: it repeats %s", entry.clip.origin, first.clip.origin)
    surveys = survey((entry.clip for entry in entries.values()), workers)
    return protocol.split(entries.values(), {path: each.seconds for path, each in surveys.items()}, enroll_s, test_s)


def _folders(folder: Path) -> Iterator[Entry]:
    """Below a speaker's folder, each file or subfolder is one recording."""
    for speaker, paths in corpus.by_speaker(folder).items():
        parts = [path.relative_to(folder).parts[1:] for path in paths]
        marked = [any(part.casefold().startswith("enrol") for part in each) for each in parts]
        for path, (recording, *_), enrols in zip(paths, parts, marked, strict=True):
            yield Entry(speaker, Clip(str(path)), recording, enrols if any(marked) else None)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(manifest.read_text(path).splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            yield line.strip(), f"{path.name}, line {number}"


def _table(path: Path) -> dict[str, tuple[str, str]]:
    """The rest of each line, and where it is, by its first word."""
    if not path.exists():
        raise WhovoxError(f"the Kaldi data directory {path.parent} has no {path.name}")
    table = {}
    for line, origin in _lines(path):
        key, *rest = line.split(maxsplit=1)
        if not rest or key in table:
            raise WhovoxError(f"{origin}: {key} {'is listed twice' if rest else 'has nothing after it'}")
        table[key] = rest[0], origin
    return table


def _kaldi(folder: Path, root: Path | None) -> Iterator[Entry]:
    roots = [root] if root else [Path(), folder, folder / "..", folder / "../.."]  # recipes keep these in data/NAME
    files = _table(folder / "wav.scp")
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    for utterance, (speaker, origin) in _table(folder / "utt2spk").items():
        if segments is not None and utterance not in segments:
            raise WhovoxError(f"{origin}: {utterance} is not in segments")
        line, origin = segments[utterance] if segments else (f"{utterance} 0 -1", origin)
        try:
            recording, *numbers = line.split()
            start, end, *channel = map(float, numbers)
        except ValueError as error:
            raise WhovoxError(f"{origin}: a segment is `UTTERANCE RECORDING START END [CHANNEL]`") from error
        if recording not in files:
            raise WhovoxError(f"{origin}: {recording} is not in wav.scp")
        written, where = files[recording]
        if written.endswith("|"):
            raise WhovoxError(f"{where} is a command, and whovox runs none: give the file, in any audio format")
        origin = f"{where}; {origin}" if segments else where
        clip = Clip(manifest.locate(written, roots), start, None if end == -1 else end, origin=origin)
        yield Entry(speaker, clip._replace(channel=int(channel[0])) if channel else clip, recording)


def _pair(line: str) -> tuple[bool, str, str] | None:
    match line.split("\t" if line.count("\t") == 2 else None):
        case ["1" | "0" as label, one, other] | [one, other, "target" | "nontarget" as label]:
            return label in ("1", "target"), one, other
    return None


def is_trial_list(source: Path) -> bool:
    if not source.is_file() or source.suffix.lower() in manifest.SPREADSHEETS:
        return False
    return _pair(next(_lines(source), ("", ""))[0]) is not None


def read_trial_list(source: str | Path, root: Path | None = None, channel: int | None = None) -> Protocol:
    """Lines of `1|0 FILE FILE`, as VoxCeleb's. Each puts its second file to a gallery that has only the first."""
    source, pairs = Path(source), []
    roots = [root or source.parent, (root or source.parent) / "wav"]
    clips: dict[str, Clip] = {}
    for line, origin in _lines(source):
        if not (pair := _pair(line)):
            raise WhovoxError(f"{origin}: a trial is `1|0 FILE FILE`, not {line[:80]!r}")
        pairs.append(pair)
        for name in (name for name in pair[1:] if name not in clips):
            clips[name] = Clip(manifest.locate(name, roots), channel=channel, origin=origin)
    speakers, only = _voices(pairs), cache(lambda name: frozenset([name]))
    trials = [Trial(clips[test], speakers[test], one if same else None, only(one)) for same, one, test in pairs]
    return Protocol({name: [clips[name]] for _, name, _ in pairs}, trials, speakers)


def _voices(pairs: list[tuple[bool, str, str]]) -> dict[str, str]:
    """Each file's speaker: a folder in its path that agrees with every label, else whatever target trials join."""
    parts = {name: name.replace("\\", "/").split("/") for _, *names in pairs for name in names}
    for depth in range(min(map(len, parts.values())) - 1):
        if all((parts[one][depth] == parts[other][depth]) == same for same, one, other in pairs):
            return {name: each[depth] for name, each in parts.items()}
    groups = {name: [name] for name in parts}
    for same, *names in pairs:
        small, large = sorted((groups[name] for name in names), key=len)
        if same and small is not large:
            large += small
            groups.update(dict.fromkeys(small, large))
    return {name: group[0] for name, group in groups.items()}
