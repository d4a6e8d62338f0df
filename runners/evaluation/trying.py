"""Puts trials to a pipeline's own stages.

A test goes through the terminal once. Its trials differ only in gallery and candidate list, so it can also be scored
once, against all of those speakers together, and each trial decided on its own part of that ranking.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Candidate, Close, Open, Ranking
from whovox.models.errors import WhovoxError
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.runners.evaluation.hearing import streams
from whovox.runners.evaluation.protocol import Clip, Trial
from whovox.runners.host import Chain, Host
from whovox.runners.inputs import AudioInput
from whovox.runners.outcomes import Outcomes
from whovox.runners.roster import Portable, Roster

RUNNERS_UP = 4

Tests = Mapping[Clip, Sequence[Trial]]  # of one file


class Answer(NamedTuple):
    status: str
    named: str | None
    best: str | None  # named or not
    score: float  # the best's; minus infinity if nobody was scored
    confidence: float | None
    target_score: float | None  # if the right speaker was among those scored
    runners_up: tuple[str, ...]

    def agrees(self, other: "Answer") -> bool:
        return all(
            math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-4) if isinstance(a, float) and isinstance(b, float) else a == b
            for a, b in zip(self, other, strict=True)
        )


def answer(portable: Portable, once: bool, files: Sequence[AudioInput], tests: Tests) -> dict[Clip, list[Answer]]:
    assembly, answers = portable.assembly, {}
    for clip, samples in streams(assembly, files[0], list(tests)):
        sent, trials = list(assembly.chain(TERMINAL).run(samples)), tests[clip]
        if once and len(trials) > 1:
            answers[clip] = _together(assembly, sent, trials)
        else:
            answers[clip] = [_alone(assembly, sent, trial) for trial in trials]
    return answers


def _alone(assembly: Assembly, sent: list[AnyMessage], trial: Trial) -> Answer:
    _show(assembly, trial.gallery)
    return _decide(assembly, assembly.chain(["identify", "adapt"]).run(_asking(sent, trial.candidates)), trial)


def _together(assembly: Assembly, sent: list[AnyMessage], trials: Sequence[Trial]) -> list[Answer]:
    config, galleries = assembly.pipeline.filled("identify").config, {trial.gallery for trial in trials}
    enrolled = _show(assembly, frozenset().union(*galleries))
    asked = tuple(sorted({name for trial in trials for name in trial.candidates}))
    ranked = _identify(assembly, _asking(sent, asked), shortlist=config.shortlist if len(galleries) == 1 else 0)
    if len(rankings := _rankings(ranked)) != 1:
        return [_alone(assembly, sent, trial) for trial in trials]

    candidates = searched = rankings[0].candidates
    if len(galleries) > 1 and config.cohort and 0 < config.shortlist < max(map(len, galleries)):
        searched = _rankings(_identify(assembly, sent, shortlist=0, cohort=0))[0].candidates
    shortlists = {gallery: _shortlist(gallery, searched, candidates, config.shortlist) for gallery in galleries}
    wanted = set(asked).union(*shortlists.values())
    rankings[0].candidates = [each for each in candidates if each.speaker in wanted]
    adapted = list(assembly.chain(["adapt"]).run(ranked))

    answers = []
    for trial in trials:
        shortlist, size = shortlists[trial.gallery], len(trial.gallery & enrolled)
        part = [_part(each, shortlist, trial, size) if isinstance(each, Ranking) else each for each in adapted]
        answers.append(_decide(assembly, _asking(part, trial.candidates), trial))
    return answers


def _identify(assembly: Assembly, sent: list[AnyMessage], **options: int) -> list[AnyMessage]:
    filled = assembly.pipeline.filled("identify")
    return list(Chain([Host(filled._replace(config=replace(filled.config, **options)), assembly.context)]).run(sent))


def _rankings(messages: Iterable[AnyMessage]) -> list[Ranking]:
    return [each for each in messages if isinstance(each, Ranking)]


def _shortlist(gallery: frozenset[str], searched: list[Candidate], ranked: list[Candidate], size: int) -> set[str]:
    """As `Ranker.rank` picks it: the best of each band before scores are normalised, then the best of those after."""
    found = set()
    for narrowband in (False, True):
        band = [each.speaker for each in searched if each.speaker in gallery and each.narrowband == narrowband]
        found.update(band[: size or None])
    return set([each.speaker for each in ranked if each.speaker in found][: size or None])


def _part(ranking: Ranking, shortlist: set[str], trial: Trial, gallery_size: int) -> Ranking:
    """The ranking that a trial's own gallery would have given."""
    kept: list[Candidate] = []
    for each in ranking.candidates:
        if each.speaker in shortlist or each.speaker in trial.candidates:
            kept.append(replace(each, rank=len(kept) if each.speaker in shortlist else gallery_size))
    return replace(ranking, candidates=kept, gallery_size=gallery_size)


def _show(assembly: Assembly, gallery: frozenset[str]) -> frozenset[str]:
    roster = assembly.context.speakers
    assert isinstance(roster, Roster)
    roster.show(gallery)
    return frozenset(roster.enrolled())


def _asking(messages: Iterable[AnyMessage], candidates: tuple[str, ...]) -> list[AnyMessage]:
    return [replace(each, candidates=candidates) if isinstance(each, Open) else each for each in messages]


def _decide(assembly: Assembly, rankings: Iterable[AnyMessage], trial: Trial) -> Answer:
    decided = list(assembly.chain(["decide"]).run(rankings))
    if errors := [each.error for each in decided if isinstance(each, Close) and each.error]:
        raise WhovoxError(f"{trial.clip}: {errors[0].removeprefix(f'{trial.clip}: ')}")
    *_, verdict = Outcomes().of(decided)
    scores = {each.speaker: float(each.score) for each in verdict.candidates}
    best = next(iter(scores), None)
    return Answer(
        verdict.status,
        verdict.speaker,
        best,
        scores[best] if best else -math.inf,
        verdict.confidence,
        scores.get(trial.target or ""),
        tuple(scores)[1 : 1 + RUNNERS_UP],
    )
