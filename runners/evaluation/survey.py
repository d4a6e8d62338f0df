"""A pass over every file before anything is scored: how long it is, and whether tests and enrolments share audio."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whovox.models.arrays import Floats, Ints
from whovox.models.errors import WhovoxError
from whovox.runners.batch import Task, Workers
from whovox.runners.evaluation.protocol import Clip, Protocol
from whovox.runners.inputs import AudioInput, as_audio
from whovox.stages.sources.files import blame

MARK_SAMPLES = 32
MARK_BITS = 11  # a mark about every 2,048 samples
LEAST_SHARED = 0.25  # of the shorter clip's marks; a beep that two recordings share is not the same audio
SLACK_S = 0.001
MOST_NAMED = 10


class Track(NamedTuple):
    """One channel. A mark is a hash of a few samples, at a place that the samples choose, so an excerpt keeps it."""

    digest: bytes
    times: Floats
    marks: Ints


class Survey(NamedTuple):
    seconds: float
    tracks: list[Track]


_known: dict[tuple[str, int, int], Survey] = {}  # an experiment often puts many protocols to the same files


def survey(clips: Iterable[Clip], workers: Workers) -> dict[str, Survey]:
    """By path. Missing or unreadable files, and clips that lie outside theirs, are refused with their rows."""
    clips = list(clips)
    named = {clip.path: Clip(clip.path, origin=clip.origin) for clip in reversed(clips)}
    files = [*named.values()][::-1]
    _refuse([f"{clip}: no such file" for clip in files if not Path(clip.path).is_file()])
    keys = {path: (path, (stat := Path(path).stat()).st_size, stat.st_mtime_ns) for path in named}
    tasks = [Task([clip.path], clip) for clip in files if keys[clip.path] not in _known]
    found = list(workers.map(_survey, tasks, "Reading"))
    _refuse([each for each in found if isinstance(each, str)])
    _known.update(
        {keys[task.detail.path]: each for task, each in zip(tasks, found, strict=True) if isinstance(each, Survey)}
    )
    surveys = {path: _known[key] for path, key in keys.items()}
    _refuse([f"{clip}: {fault}" for clip in clips if (fault := _fault(clip, surveys[clip.path]))])
    return surveys


def _fault(clip: Clip, survey: Survey) -> str | None:
    if clip.start < 0 or (clip.end is not None and clip.end <= clip.start):
        return "it must start at 0 or later, and end after that"
    # Segment lists often round a last end up.
    if (clip.start and clip.start >= survey.seconds) or (clip.end or 0) > survey.seconds + 0.5:
        return f"the file is {survey.seconds:g} s long"
    if clip.channel is not None and not 0 <= clip.channel < len(survey.tracks):
        return f"it has no channel {clip.channel}; channels are counted from 0"
    return None


def _refuse(faults: Sequence[str], heading: str = "") -> None:
    if faults:
        more = [f"and {len(faults) - MOST_NAMED} more"] if len(faults) > MOST_NAMED else []
        raise WhovoxError("\n  ".join(filter(None, [heading, *faults[:MOST_NAMED], *more])))


def _survey(files: Sequence[AudioInput], clip: Clip) -> Survey | str:
    digests: dict[int, Any] = defaultdict(hashlib.sha256)
    marks: dict[int, list[tuple[float, int]]] = defaultdict(list)
    seconds = 0.0
    try:
        for rate, samples in as_audio(files[0], None).read():
            if not np.isfinite(samples).all():
                raise WhovoxError("it has NaN or infinite samples")
            for channel, column in enumerate(samples.T):
                pcm = np.rint(column.clip(-(2**15), 2**15) * 2**15).astype(np.int32)
                if pcm.any():
                    digests[channel].update(pcm.tobytes())
                marks[channel] += [(seconds + at / rate, mark) for at, mark in _marks(pcm)]
            seconds += len(samples) / rate
    except (WhovoxError, OSError) as fault:
        return blame(str(clip), fault)
    tracks = []
    for channel, found in marks.items():
        times, hashes = np.array([time for time, _ in found]), np.array([mark for _, mark in found], np.int64)
        tracks.append(Track(digests[channel].digest() if channel in digests else b"", times, hashes))
    return Survey(round(seconds, 6), tracks)


def _marks(pcm: Ints) -> Iterator[tuple[int, int]]:
    words = pcm.astype(np.uint32)
    mixed = words[:-2] * np.uint32(0x9E3779B1) + words[1:-1] * np.uint32(0x85EBCA77) + words[2:] * np.uint32(0xC2B2AE3D)
    for at in np.flatnonzero(mixed >> (32 - MARK_BITS) == 0x2A5).tolist():
        run = pcm[at : at + MARK_SAMPLES]
        if len(set(run.tolist())) > MARK_SAMPLES // 2:  # silence and tones recur by chance
            yield at, int.from_bytes(hashlib.sha256(run.tobytes()).digest()[:7])


def check(protocol: Protocol, workers: Workers) -> None:
    """Refuse a protocol in which a test shares audio with an enrolment that it is tried against."""
    galleries: dict[Clip, set[frozenset[str]]] = defaultdict(set)
    for trial in protocol.trials:
        galleries[trial.clip].add(trial.gallery)
    if not galleries:
        raise WhovoxError("the protocol has no trials")
    if unknown := set().union(*set().union(*galleries.values())) - set(protocol.enrolments):
        raise WhovoxError(f"a trial's gallery has {min(unknown)!r}, who has no enrolment")
    enrolled = [(name, clip) for name, clips in protocol.enrolments.items() for clip in clips]
    surveys = survey([*(clip for _, clip in enrolled), *galleries], workers)
    prints = [_prints(clip, surveys) for _, clip in enrolled]
    holders: dict[bytes | int, list[int]] = defaultdict(list)
    for at, (digests, marks) in enumerate(prints):
        for key in digests | marks:
            holders[key].append(at)
    faults = []
    for test, tried in galleries.items():
        digests, marks = _prints(test, surveys)
        counts = Counter(at for mark in marks for at in holders.get(mark, ()))
        same = {at for digest in digests for at in holders.get(digest, ()) if _overlap(test, enrolled[at][1])}
        same |= {at for at, n in counts.items() if n >= max(2, LEAST_SHARED * min(len(marks), len(prints[at][1])))}
        for name, clip in (enrolled[at] for at in sorted(same)):
            if any(name in gallery for gallery in tried):
                faults.append(f"the test {test} and the enrolment {clip}")
    _refuse(faults, "the same audio is on both sides of the protocol:")


def _prints(clip: Clip, surveys: dict[str, Survey]) -> tuple[set[bytes], set[int]]:
    tracks = surveys[clip.path].tracks
    tracks = tracks if clip.channel is None else [tracks[clip.channel]]
    within = (each.marks[slice(*np.searchsorted(each.times, [clip.start, clip.end or np.inf]))] for each in tracks)
    return {each.digest for each in tracks if each.digest}, {mark for marks in within for mark in marks.tolist()}


def _overlap(one: Clip, other: Clip) -> bool:
    return min(one.end or np.inf, other.end or np.inf) - max(one.start, other.start) > SLACK_S
