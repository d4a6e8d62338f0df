"""What an experiment asks: who is enrolled on which audio, and the trials that are put to a pipeline."""

import logging
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from whovox.models.errors import UsageError, WhovoxError

ENROLL_S = 30.0  # sought, where the corpus does not say what to enrol
DRAWS = 10

log = logging.getLogger(__name__)


class Clip(NamedTuple):
    """A file, or the part of it from `start` to `end` in seconds."""

    path: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    origin: str = ""  # the row that names it

    def __str__(self) -> str:
        end = "its end" if self.end is None else f"{self.end:g} s"
        span = f" from {self.start:g} s to {end}" if self.start or self.end is not None else ""
        return f"{self.path}{span}{f' ({self.origin})' if self.origin else ''}"


class Trial(NamedTuple):
    """One test put to one gallery."""

    clip: Clip
    speaker: str  # who speaks; intervals resample these
    target: str | None  # the right answer, which for a stranger is None
    gallery: frozenset[str]
    candidates: tuple[str, ...] = ()
    draw: int = 0
    condition: str = ""


class Protocol(NamedTuple):
    enrolments: Mapping[str, Sequence[Clip]]
    trials: Sequence[Trial]
    speakers: Mapping[str, str] = {}  # whose voice an enrolment is, where its name does not say


class Entry(NamedTuple):
    """A clip as a corpus lists it."""

    speaker: str
    clip: Clip
    recording: str  # entries of one sitting, which are best kept on one side
    enrols: bool | None = None  # None leaves it to `split`


Clips = dict[str, list[Clip]]


def split(
    entries: Iterable[Entry], lengths: Mapping[str, float], enroll_s: float | None = None, test_s: float | None = None
) -> tuple[Clips, Clips]:
    """Each speaker's enrolment and tests: as the corpus says, else by recording, else by time.

    `lengths` has each file's seconds. An enrolment ends after `enroll_s`, and tests are cut into pieces of `test_s`.
    """
    by_speaker: dict[str, list[Entry]] = {}
    for entry in entries:
        by_speaker.setdefault(entry.speaker, []).append(entry)
    enrolments, tests = {}, {}
    for speaker, theirs in sorted(by_speaker.items()):
        enrolment, rest = _sides(theirs, lengths, enroll_s)
        if enrolment:
            enrolments[speaker] = _divide(enrolment, enroll_s, lengths)[0] if enroll_s else enrolment
        tests[speaker] = [piece for clip in rest for piece in _pieces(clip, test_s, lengths)] if test_s else rest
    if not enrolments:
        raise WhovoxError("the corpus marks nothing for enrolment")
    if not any(tests.values()):
        raise WhovoxError(f"the corpus leaves nothing to test{f' that is {test_s:g} s long' if test_s else ''}")
    if untested := [speaker for speaker, clips in tests.items() if not clips]:
        log.info("%d speakers, such as %s, have nothing left to test", len(untested), untested[0])
    return enrolments, tests


def _sides(entries: list[Entry], lengths: Mapping[str, float], enroll_s: float | None) -> tuple[list[Clip], list[Clip]]:
    if any(entry.enrols is not None for entry in entries):
        return [each.clip for each in entries if each.enrols], [each.clip for each in entries if not each.enrols]
    entries = sorted(entries, key=lambda entry: (entry.recording, entry.clip.path, entry.clip.start))
    if len(entries) == 1:
        whole = entries[0].clip
        return _divide([whole], enroll_s or min(ENROLL_S, _seconds(whole, lengths) / 2), lengths)
    recordings: Clips = {}
    for entry in entries:
        recordings.setdefault(entry.recording, []).append(entry.clip)
    groups = list(recordings.values()) if len(recordings) > 1 else [[entry.clip] for entry in entries]
    enrolment: list[Clip] = []
    for _ in range(len(groups) - 1 if enroll_s else len(groups) // 2):
        if sum(_seconds(clip, lengths) for clip in enrolment) < (enroll_s or ENROLL_S):
            enrolment += groups.pop(0)
    return enrolment, [*chain(*groups)]


def _seconds(clip: Clip, lengths: Mapping[str, float]) -> float:
    return min(lengths[clip.path], clip.end or lengths[clip.path]) - clip.start


def _divide(clips: list[Clip], seconds: float, lengths: Mapping[str, float]) -> tuple[list[Clip], list[Clip]]:
    """The first `seconds` of some clips, and the rest."""
    for at, clip in enumerate(clips):
        if seconds < 0.01:
            return clips[:at], clips[at:]
        if seconds < _seconds(clip, lengths):
            cut = round(clip.start + seconds, 6)
            return [*clips[:at], clip._replace(end=cut)], [clip._replace(start=cut), *clips[at + 1 :]]
        seconds -= _seconds(clip, lengths)
    return clips, []


def _pieces(clip: Clip, seconds: float, lengths: Mapping[str, float]) -> list[Clip]:
    count = int(_seconds(clip, lengths) / seconds + 1e-6)
    edges = [round(clip.start + at * seconds, 6) for at in range(count + 1)]
    return [clip._replace(start=edges[at], end=edges[at + 1]) for at in range(count)]


def draw_trials(
    enrolled: Iterable[str],
    tests: Mapping[str, Sequence[Clip]],
    in_set: int | None = None,
    draws: int | None = None,
    list_size: int | None = None,
    seed: int = 0,
    condition: str = "",
) -> list[Trial]:
    """Every test against each of `draws` galleries of `in_set` speakers.

    With a `list_size`, each trial has that many candidates, and half of the members' trials leave the speaker off.
    A gallery is half of the speakers, unless lists or speakers who only have tests supply the strangers.
    """
    names, chance = sorted(enrolled), random.Random(seed)
    has_strangers = list_size or not set(tests) <= set(names)
    in_set = in_set or (len(names) if has_strangers else (len(names) + 1) // 2)
    if in_set > len(names):
        raise UsageError(f"an in-set of {in_set} is more than the {len(names)} speakers who have an enrolment")
    if list_size and list_size >= in_set:
        raise UsageError(f"a list of {list_size} that leaves the speaker off needs more than {in_set} in the gallery")
    trials: list[Trial] = []
    for draw, gallery in enumerate(islice(_galleries(names, in_set, chance), draws or _draws(len(names), in_set))):
        drawn = [
            Trial(clip, speaker, speaker if speaker in gallery else None, gallery, (), draw, condition)
            for speaker in sorted(tests)
            for clip in tests[speaker]
        ]
        trials += _with_lists(drawn, sorted(gallery), list_size, chance) if list_size else drawn
    return trials


def _draws(speakers: int, in_set: int) -> int:
    return 1 if in_set == speakers else DRAWS


def _galleries(names: list[str], size: int, chance: random.Random) -> Iterator[frozenset[str]]:
    """Each shuffle is dealt into as many galleries as it fills, so that speakers are members about equally often."""
    while True:
        shuffled = chance.sample(names, len(names))
        yield from (frozenset(shuffled[at : at + size]) for at in range(0, len(names) - size + 1, size))


def _with_lists(trials: list[Trial], gallery: list[str], size: int, chance: random.Random) -> Iterator[Trial]:
    members = [at for at, trial in enumerate(trials) if trial.target]
    listed = set(chance.sample(members, (len(members) + 1) // 2))
    for at, trial in enumerate(trials):
        others = [name for name in chance.sample(gallery, size + 1) if name != trial.speaker]
        names = [trial.speaker, *others] if at in listed else others
        yield trial._replace(target=trial.speaker if at in listed else None, candidates=tuple(sorted(names[:size])))
