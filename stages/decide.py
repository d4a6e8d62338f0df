"""The decide slot: a name, unknown, or too little speech."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Candidate, Ranking, Verdict
from whovox.models.arrays import Floats
from whovox.models.calibration import Calibration, circumstances, threshold_for
from whovox.models.errors import UsageError
from whovox.stages.base import Stage, option

LEAST_VOICE = 2.5  # log odds, from an encoder that learnt on twenty voices for each other sound
EARLY_S, PROMISING = 2.0, 0.2  # of speech, and of confidence


class Decider(Stage):
    class Config(Stage.Config, frozen=True):
        min_speech_s: Annotated[float, option("less speech than this is too little", ge=0)] = 0.6

    config: Config
    takes, gives = ("rankings",), "verdicts"

    _named: str | None = None  # by the open segment's latest verdict

    def decide(self, ranking: Ranking, verdict: Verdict) -> Verdict:
        """Settle a verdict that has candidates and says `unknown` so far."""
        raise NotImplementedError

    def process(self, ranking: Ranking) -> Iterator[Verdict]:
        allowed = self.opening.candidates
        verdict = Verdict(
            stream=ranking.stream,
            source=self.opening.source,
            channel=self.opening.channel,
            start=ranking.start,
            end=ranking.end,
            final=ranking.final,
            status="unknown",
            candidates=[each for each in ranking.candidates if not allowed or each.speaker in allowed],
            speech_s=ranking.speech_s,
            narrowband=ranking.narrowband,
            segment=ranking.segment,
            last=ranking.last,
        )
        if not ranking.speech_s or ranking.speech_s < self.config.min_speech_s:
            if ranking.final:
                self._named = None
                yield replace(verdict, status="insufficient_speech", candidates=[])
        elif not self._premature(verdict := self.decide(ranking, verdict) if verdict.candidates else verdict):
            self._named = None if verdict.final else verdict.speaker
            yield verdict

    def _premature(self, verdict: Verdict) -> bool:
        """An early `unknown` that may well turn into a name only makes a display flicker, unless it shows another."""
        early = not verdict.final and verdict.speech_s < EARLY_S
        promising = verdict.status == "unknown" and (verdict.confidence or 0) > PROMISING
        return early and promising and self._named in (None, verdict.candidates[0].speaker)


def naming(verdict: Verdict, candidate: Candidate, accepted: bool) -> Verdict:
    return replace(verdict, status="identified", speaker=candidate.speaker) if accepted else verdict


def calibrated_scores(calibration: Calibration, speech_s: float, candidates: list[Candidate]) -> tuple[Floats, Floats]:
    """The candidates' scores, and the circumstances of each comparison."""
    known = np.array([circumstances_of(speech_s, each) for each in candidates])
    return calibration.scores(np.array([list(each.parts.values()) for each in candidates]), known), known


def circumstances_of(speech_s: float, candidate: Candidate) -> list[float]:
    sides = candidate.reverberance, candidate.noisiness
    return circumstances(speech_s, candidate.enrolled_s, candidate.narrowband, *sides)


class Calibrated(Decider):
    """Names the best candidate if few enough strangers would score as high, and says how likely that name is."""

    class Config(Decider.Config, frozen=True):
        strangers: Annotated[float, option("the share of strangers who may be named", ge=1e-9, le=0.5)] = 0.01
        uncalibrated: Annotated[float, option("the threshold for scorers that have no calibration")] = 4.0

    config: Config

    def decide(self, ranking: Ranking, verdict: Verdict) -> Verdict:
        if calibration := self.context.calibration(ranking.scorers, self.format.quantizer):
            verdict = self._calibrated(ranking, verdict, calibration)
        elif ranking.needs_calibration:
            raise UsageError("there is no calibration for this model: run `whovox calibrate DIR` with these settings")
        else:
            verdict = replace(verdict, threshold=self.config.uncalibrated)
        if ranking.voice is not None and ranking.voice < LEAST_VOICE:
            return replace(verdict, status="insufficient_speech", confidence=None, candidates=[], speech_s=0.0)
        best = verdict.candidates[0]
        return naming(verdict, best, verdict.threshold is not None and best.score >= verdict.threshold)

    def _calibrated(self, ranking: Ranking, verdict: Verdict, calibration: Calibration) -> Verdict:
        scores, known = calibrated_scores(calibration, ranking.speech_s, ranking.candidates)
        likeness = np.array([each.likeness for each in ranking.candidates], float)
        best = [each.rank < ranking.gallery_size for each in ranking.candidates]
        lift = calibration.crowding(scores[best], known[best], likeness[best], ranking.gallery_size)
        asked = self.opening.candidates
        order = [
            at for at in np.argsort(-scores, kind="stable") if not asked or ranking.candidates[at].speaker in asked
        ]
        choices = len(set(asked)) or ranking.gallery_size
        return replace(
            verdict,
            candidates=[replace(ranking.candidates[at], score=float(scores[at])) for at in order],
            threshold=threshold_for(self.config.strangers, choices) + lift,
            confidence=round(float(calibration.probabilities(scores[order] - lift, known[order], choices)[0]), 4),
        )


class Threshold(Decider):
    """Names the best candidate if their score reaches a fixed threshold."""

    class Config(Decider.Config, frozen=True):
        threshold: Annotated[float, option("the lowest score that is named")] = 4.0

    config: Config

    def decide(self, ranking: Ranking, verdict: Verdict) -> Verdict:
        best, threshold = verdict.candidates[0], self.config.threshold
        return naming(replace(verdict, threshold=threshold), best, best.score >= threshold)


class NBest(Decider):
    """Names the best of a candidate list if they are among the gallery's N best; with no list, the best of all."""

    class Config(Decider.Config, frozen=True):
        n: Annotated[int, option("how far down the ranking a candidate may be", ge=1)] = 4

    config: Config

    def decide(self, ranking: Ranking, verdict: Verdict) -> Verdict:
        best = min(verdict.candidates, key=lambda each: each.rank)
        return naming(verdict, best, best.rank < min(self.config.n, ranking.gallery_size))
