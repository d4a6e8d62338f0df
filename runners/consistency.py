"""Doubts about an enrolment: two people under one name, or one person under two. They need calibrated scores."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from whovox.bus.messages import Ranking
from whovox.models.calibration import Calibration, circumstances, threshold_for
from whovox.models.gallery import Sample, Speaker
from whovox.models.speech import Speech
from whovox.runners.assembly import Assembly
from whovox.stages.decide import calibrated_scores
from whovox.stages.ranking import Ranker
from whovox.stages.scoring import Rescorer

LEAST_S = 2.0  # of speech in a sample that is compared
EXCERPT = 1500  # frames
MOST_SAMPLES = 8  # compared with each other: the new ones first
UNLIKELY = 0.1  # that two samples are of one person
FALSE_DOUBLES = 0.001  # the share of new people who are taken for someone enrolled
MOST_SPEAKERS = 2000  # beyond this, loading the gallery to search it would take longer than enrolling does


def two_voices(assembly: Assembly, speaker: Speaker, new: Sequence[tuple[Sample, Speech]]) -> tuple[str, str] | None:
    """The labels on each side, if a speaker to whom the `new` samples have just been added seems to be two people."""
    if speaker.samples == 1 or (calibration := _calibration(assembly)) is None:
        return None
    return _outsiders(assembly, calibration, _heard(assembly, speaker, new))


def excerpt(recordings: Sequence[Speech]) -> Speech | None:
    """What `double` needs of them."""
    speech = Speech.join(recordings)[:EXCERPT]
    return speech if speech.seconds >= LEAST_S else None


def double(assembly: Assembly, speech: Speech, besides: Collection[str]) -> str | None:
    """Who else in the gallery seems to be speaking."""
    if (calibration := _calibration(assembly)) is None:
        return None
    ranker, *rescorers = assembly.scorers
    if not isinstance(ranker, Ranker) or not 1 < len(assembly.context.speakers.enrolled()) <= MOST_SPEAKERS:
        return None
    ranking = ranker.rank(speech, Ranking(stream="0", segment=0, start=0, end=0, final=True))
    for rescorer in rescorers:
        if isinstance(rescorer, Rescorer):
            [ranking] = rescorer.process(ranking)
    if not (others := [each for each in ranking.candidates if each.speaker not in besides]):
        return None
    (scores, known), size = calibrated_scores(calibration, ranking.speech_s, others), ranking.gallery_size - 1
    lift = calibration.crowding(scores, known, np.array([each.likeness for each in others], float), size)
    return others[scores.argmax()].speaker if scores.max() >= threshold_for(FALSE_DOUBLES, size) + lift else None


def _calibration(assembly: Assembly) -> Calibration | None:
    scales, quantizer = tuple(scorer.scale for scorer in assembly.scorers), assembly.probe()["decide"].format.quantizer
    return assembly.context.calibration(scales, quantizer)


def _heard(assembly: Assembly, speaker: Speaker, new: Sequence[tuple[Sample, Speech]]) -> list[tuple[str, Speech]]:
    digests, front_end = {sample.digest for sample, _ in new}, assembly.context.background.front_end
    old = [
        sample
        for sample in assembly.context.speakers.gallery.samples(speaker)
        if sample.digest not in digests and sample.speech_s >= LEAST_S and sample.front_end in (None, front_end)
    ][: MOST_SAMPLES // 2]
    fresh = [(sample.label, speech) for sample, speech in new if speech.seconds >= LEAST_S]
    fresh = fresh[:: 1 + (len(fresh) - 1) // (MOST_SAMPLES - len(old))] if fresh else []
    heard = fresh and fresh + [(sample.label, assembly.extract(sample)) for sample in old]
    return [(label, speech[:EXCERPT]) for label, speech in heard if speech[:EXCERPT].seconds]


def _outsiders(assembly: Assembly, calibration: Calibration, heard: list[tuple[str, Speech]]) -> tuple[str, str] | None:
    """The samples on each side of a split across which it is, on average, unlikely that the voice is the same."""
    if len(heard) < 2:
        return None
    models = [[scorer.build(speech) for _, speech in heard] for scorer in assembly.scorers]
    chances = np.zeros((len(heard), len(heard)))
    for row, (_, speech) in zip(chances, heard, strict=True):
        matches = [sorted(scorer.matches(speech, each)) for scorer, each in zip(assembly.scorers, models, strict=True)]
        parts = np.array([[match.score for match in each] for each in matches]).T
        known = np.array(
            [_between(speech, other, match.narrowband) for (_, other), match in zip(heard, matches[0], strict=True)]
        )
        scores = calibration.scores(parts, known)
        row[:] = [calibration.probabilities(scores[[at]], known[[at]], 1)[0] for at in range(len(heard))]
    chances, everyone = (chances + chances.T) / 2, range(len(heard))
    sides = (side for size in range(1, len(heard) // 2 + 1) for side in combinations(everyone, size))
    splits = [(side, tuple(at for at in everyone if at not in side)) for side in sides]
    split = min(splits, key=lambda split: chances[np.ix_(*split)].mean())
    if chances[np.ix_(*split)].mean() >= UNLIKELY:
        return None
    first, second = (", ".join(heard[at][0] for at in side) for side in split)
    return first, second


def _between(test: Speech, enrolment: Speech, narrowband: bool) -> list[float]:
    sides = (test.reverberance, enrolment.reverberance), (test.noisiness, enrolment.noisiness)
    return circumstances(test.seconds, enrolment.seconds, narrowband, *sides)
