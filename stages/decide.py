"""The decide slot: a name, unknown, or too little speech."""

from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from whovox.bus.messages import Candidate, Ranking, Verdict
from whovox.stages.base import Stage, option


class Decider(Stage):
    class Config(Stage.Config, frozen=True):
        min_speech_s: Annotated[float, option("less speech than this is too little", ge=0)] = 0.6

    config: Config
    takes, gives = ("rankings",), "verdicts"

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
                yield replace(verdict, status="insufficient_speech", candidates=[])
        else:
            yield self.decide(ranking, verdict) if verdict.candidates else verdict


def naming(verdict: Verdict, candidate: Candidate, accepted: bool) -> Verdict:
    return replace(verdict, status="identified", speaker=candidate.speaker) if accepted else verdict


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
