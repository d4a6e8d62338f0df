"""What every scorer shares: speaker models from the gallery, and scores normalised against the cohort."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Candidate, Ranking
from whovox.models.arrays import Arrays, Floats, stack, unstack
from whovox.models.background import digest
from whovox.models.errors import WhovoxError
from whovox.models.speech import Speech
from whovox.stages.base import Stage, option

NEAREST_COHORT = 40


class Scorer(Stage):
    """A scorer defines `enroll` and `score`. It may define `pack` and `search` to go faster."""

    class Config(Stage.Config, frozen=True):
        cohort: Annotated[int, option("background speakers to normalise against; 0 for raw scores", ge=0)] = 100

    config: Config
    version: ClassVar[int] = 1  # raise it when `enroll` changes, so that cached models are rebuilt
    search_options: ClassVar[tuple[str, ...]] = ("cohort", "shortlist")  # those that `enroll` does not depend on

    def enroll(self, speech: Speech) -> Arrays:
        """A speaker's model, as named arrays."""
        raise NotImplementedError

    def pack(self, models: list[Arrays]) -> Any:
        """Whatever `score` and `search` would rather be given than a list of models."""
        return models

    def score(self, speech: Speech, models: Any) -> Floats | Sequence[float]:
        """How well the speech matches each model; higher is better."""
        raise NotImplementedError

    def prepare_background(self) -> None:
        """Derive whatever is needed from the background model. `whovox train` ships what this builds."""
        if self.config.cohort:
            self.cohort_models()

    @cached_property
    def key(self) -> str:
        """Names everything about this scorer that its models depend on."""
        return self.context.shared((type(self), repr(self.config)), self._make_key)

    @property
    def cohort(self) -> list[Speech]:
        """The background speakers, as this scorer hears them."""
        return self.context.background.cohort

    def build(self, speech: Speech) -> Arrays:
        """The model that the gallery keeps."""
        return {name: np.asarray(array) for name, array in self.enroll(speech).items()}

    def checked_scores(self, speech: Speech, models: Any) -> Floats:
        scores = np.asarray(self.score(speech, models), np.float64)
        if not np.isfinite(scores).all():
            raise WhovoxError("a score is not finite")
        return scores

    def normalised(self, speech: Speech, scores: Floats) -> Floats:
        """In standard deviations above the cohort speakers who match this speech best."""
        if not self.config.cohort:
            return scores
        nearest = np.sort(self.checked_scores(speech, self.cohort_models()))[-NEAREST_COHORT:]
        return (scores - float(nearest.mean())) / max(float(nearest.std()), 1e-9)

    def cohort_models(self) -> Any:
        background, size = self.context.background, self.config.cohort
        key = f"cohort{size}-{self.key}"

        def build() -> Arrays:
            return stack([self.enroll(speech) for speech in background.cohort[:size]])

        return self.context.shared(key, lambda: self.pack(unstack(background.derived(key, build))))

    def _make_key(self) -> str:
        kind = type(self)
        options = {k: v for k, v in msgspec.to_builtins(self.config).items() if k not in self.search_options}
        # Someone who is editing their own stage should never be handed models from its last version.
        source = b"" if kind.__module__.startswith("whovox.") else Path(inspect.getfile(kind)).read_bytes()
        return f"{kind.__name__.lower()}-{digest(repr(options), str(self.version), source)}"


class Ranker(Scorer):
    """Ranks the whole gallery."""

    class Config(Scorer.Config, frozen=True):
        shortlist: Annotated[int, option("speakers passed on; 0 for all", ge=0)] = 4

    config: Config

    def search(self, speech: Speech, models: Any, top: int) -> list[tuple[int, float]]:
        """The positions and scores of the `top` best models, best first."""
        scores = self.checked_scores(speech, models)
        return [(int(at), float(scores[at])) for at in np.argsort(-scores, kind="stable")[:top]]

    def prepare(self) -> None:
        self.prepare_background()
        self.context.speakers.packed(self, self.pack)

    def rank(self, speech: Speech, turn: Ranking) -> Ranking:
        """Fill in a turn's shortlist, followed by any of the stream's candidates who did not make it."""
        speakers, models = self.context.speakers.packed(self, self.pack)
        turn = replace(turn, speech_s=speech.seconds, gallery_size=len(speakers), scorers=(self.key,))
        if not speakers or not speech.seconds:
            return turn
        found = self.search(speech, models, min(self.config.shortlist or len(speakers), len(speakers)))
        chosen = [(speakers[at], score, rank) for rank, (at, score) in enumerate(found)]
        if asked := set(self.opening.candidates) - {speaker.name for speaker, _, _ in chosen}:
            rest = [speaker for speaker in speakers if speaker.name in asked]
            if theirs := list(self.context.speakers.models(self, rest).values()):
                scores = self.checked_scores(speech, self.pack(theirs))
                chosen += [(rest[at], scores[at], len(speakers)) for at in np.argsort(-scores, kind="stable")]
        scores = self.normalised(speech, np.array([score for _, score, _ in chosen]))
        candidates = [
            Candidate(speaker.name, score, rank, speaker.speech_s, {"identify": score})
            for (speaker, _, rank), score in zip(chosen, scores.tolist(), strict=True)
        ]
        return replace(turn, candidates=candidates, data=speech.frames, speech=speech.mask)


class Rescorer(Scorer):
    """The base of the adapt slot: scores a shortlist again."""

    takes, gives = ("rankings",), "rankings"

    def prepare(self) -> None:
        self.prepare_background()
        speakers = self.context.speakers
        speakers.models(self, list(speakers.enrolled().values()))

    def process(self, ranking: Ranking) -> Iterator[Ranking]:
        enrolled = self.context.speakers.enrolled()
        candidates: list[Candidate] = []
        shortlist = {each.speaker: each for each in ranking.candidates if each.speaker in enrolled}
        models = self.context.speakers.models(self, [enrolled[name] for name in shortlist])
        if models and ranking.data is not None and ranking.speech is not None:
            speech = Speech(ranking.data, ranking.speech, self.context.background.wide)
            scores = self.normalised(speech, self.checked_scores(speech, self.pack(list(models.values()))))
            for name, score in sorted(zip(models, scores.tolist(), strict=True), key=lambda pair: -pair[1]):
                each = shortlist[name]
                rank = len(candidates) if each.rank < ranking.gallery_size else each.rank
                candidates.append(replace(each, score=score, rank=rank, parts={**each.parts, "adapt": score}))
        yield replace(ranking, candidates=candidates, scorers=(*ranking.scorers, self.key), data=None, speech=None)


class Unadapted(Stage):
    """Passes the ranking on as it is."""

    takes, gives = ("rankings",), "rankings"

    def process(self, ranking: Ranking) -> Iterator[Ranking]:
        yield replace(ranking, data=None, speech=None)
