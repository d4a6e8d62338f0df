"""Trials among known speakers, through a pipeline's own scorers: as recorded, by telephone and from across a room."""

from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from whovox.bus.messages import Ranking
from whovox.models.arrays import Arrays, Ints, Mask
from whovox.models.calibration import Comparisons
from whovox.models.errors import WhovoxError
from whovox.models.fbank import RATE
from whovox.models.gallery import Speaker
from whovox.models.speech import FRAME_S, Speech
from whovox.models.training import sounds
from whovox.runners import material
from whovox.runners.assembly import Assembly
from whovox.runners.material import Corpus
from whovox.runners.progress import track
from whovox.runners.roster import Member, Roster
from whovox.stages.decide import circumstances_of

SESSION_S = 12, 60  # the least and the most
MOST_SESSIONS = 4  # of a speaker
ENROL_S, TEST_S = (30, 5, 15), (5, 2, 3, 1.2, 8)
TESTS = 3  # from each session on each channel, and four times as many when speakers are few
FEW = 20
LEAST_PEERS = 5
ROOMS = 8  # each is shared by some speakers, as a meeting room is
AS_RECORDED, TELEPHONE, ROOM = range(3)


class Clip(NamedTuple):
    speaker: str
    session: int
    channel: int
    speech: Speech
    room: int

    @property
    def place(self) -> tuple[int, int]:
        return self.channel, self.room if self.channel == ROOM else 0


class Trials(NamedTuple):
    comparisons: Comparisons
    tests: Ints  # which test each comparison is of
    channels: Ints  # the test's
    plain: Mask  # both sides are as recorded
    first: Mask  # the enrolment is from its speaker's first session
    counted: Mask  # all but a speaker's comparisons within one session, when there are enough across sessions

    def for_fitting(self) -> Comparisons:
        return Comparisons._make(column[self.counted] for column in self.comparisons)

    def galleries(self) -> Iterator[tuple[Ints, Ints]]:
        """For each test as recorded, its comparisons with its own speaker, and one with each of the others."""
        same = self.comparisons.same
        for rows in np.split(np.arange(len(same)), np.flatnonzero(np.diff(self.tests)) + 1):
            if len(others := rows[self.plain[rows] & self.first[rows] & ~same[rows]]):
                yield rows[self.plain[rows] & self.counted[rows] & same[rows]], others


class Rehearsal:
    """Each session's first half is enrolled, and its second half is cut into tests."""

    def __init__(self, assembly: Assembly, corpus: Corpus) -> None:
        self._enrolments: list[Clip] = []
        self._tests: list[Clip] = []
        self._models: dict[int, dict[str, Arrays]] = {}
        rng, enrol_s, test_s = np.random.default_rng(0), cycle(ENROL_S), cycle(TEST_S)
        for name, room in zip(track(sorted(corpus), "Reading speakers"), cycle(range(ROOMS))):
            sessions = islice(material.sessions(corpus[name], *SESSION_S), MOST_SESSIONS)
            for session, samples in enumerate(each for each in sessions if len(each) > RATE):
                copies = samples, sounds.by_telephone(samples, rng), sounds.from_afar(samples, room, rng)
                enrol_frames = round(next(enrol_s) / FRAME_S)
                for channel, copy in enumerate(copies):
                    speech = material.hear(assembly, copy)
                    half = len(speech.mask) // 2
                    if (enrolment := speech[: min(half, enrol_frames)]).seconds >= 2:
                        self._enrolments.append(Clip(name, session, channel, enrolment, room))
                    for _ in range(TESTS * (4 if len(corpus) < FEW else 1)):
                        length = round(next(test_s) / FRAME_S)
                        start = half + int(rng.integers(max(1, half - length)))
                        if (test := speech[start : start + length]).seconds >= 0.6:
                            self._tests.append(Clip(name, session, channel, test, room))
        self.speakers = len({clip.speaker for clip in self._enrolments})

    def run(self, assembly: Assembly) -> Trials:
        stages: dict[str, Any] = assembly.probe()
        roster = assembly.context.speakers = Roster(list(self._members(assembly)))
        peers, rows = _peer_groups({clip.speaker for clip in self._enrolments}), []
        parts, known, likeness = [], [], []
        order = sorted(enumerate(self._tests), key=lambda pair: (peers.get(pair[1].speaker, ""), pair[1].place))
        for number, test in track(order, "Scoring trials"):
            roster.show(self._rivals(test, peers))
            turn = Ranking(stream="0", segment=0, start=0, end=0, final=True)
            for ranking in stages["adapt"].process(stages["identify"].rank(test.speech[:], turn)):
                for each in ranking.candidates:
                    enrolment = self._enrolments[int(each.speaker)]
                    same, plain = enrolment.speaker == test.speaker, enrolment.channel == test.channel == AS_RECORDED
                    rows.append((number, same, plain, not enrolment.session, enrolment.session != test.session))
                    parts.append(list(each.parts.values()))
                    known.append(circumstances_of(ranking.speech_s, each))
                    likeness.append(each.likeness)
        table = np.array(rows, int).reshape(-1, 5)
        tests, (is_same, is_plain, first, across) = table[:, 0], table[:, 1:].T.astype(bool)
        if not is_same.any() or is_same.all():
            raise WhovoxError("these recordings have too little speech to calibrate on")
        counted = ~is_same | across | ((is_same & across).sum() < is_same.sum() / 3)
        channels = np.array([test.channel for test in self._tests])[tests]
        comparisons = Comparisons(np.array(parts), np.array(known), np.array(likeness, float), is_same)
        return Trials(comparisons, tests, channels, is_plain, first, counted)

    def _members(self, assembly: Assembly) -> Iterator[Member]:
        """Models are kept for the next run. Slicing makes a copy, whose encoder steps are not kept."""
        for number, clip in enumerate(track(self._enrolments, "Enrolling")):
            models = self._models.setdefault(number, {})
            models |= {each.key: each.build(clip.speech[:]) for each in assembly.scorers if each.key not in models}
            yield Member(Speaker(str(number), 1, clip.speech.seconds, id=number, stamp=number), models)

    def _rivals(self, test: Clip, peers: dict[str, str]) -> list[str]:
        """A test meets its speaker's peers as they were recorded, and by telephone or in its room if it is so."""
        return [
            str(number)
            for number, clip in enumerate(self._enrolments)
            if peers[clip.speaker] == peers.get(test.speaker)
            and (clip.channel == AS_RECORDED or clip.place == test.place)
        ]


def _peer_groups(names: set[str]) -> dict[str, str]:
    """Strangers from another corpus are too easy to refuse, so speakers named CORPUS-ID meet only their own corpus."""
    prefixes = {name: name.rpartition("-")[0] for name in names}
    sizes = Counter(prefixes.values())
    return {name: prefix if sizes[prefix] >= LEAST_PEERS else "" for name, prefix in prefixes.items()}
