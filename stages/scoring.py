"""What every scorer shares: models from the gallery, narrowband met like with like, and the cohort as a yardstick."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Candidate, Ranking
from whovox.models.arrays import Arrays, Floats, stack, unstack
from whovox.models.background import digest
from whovox.models.copies import with_far_copies
from whovox.models.errors import WhovoxError
from whovox.models.normalise import against
from whovox.models.speech import Speech
from whovox.stages.base import Stage, option

NARROW = "narrow/"  # starts the names of a speaker's narrowband arrays
SETTING = "setting/"  # starts the names of what a model keeps of where it was enrolled
REVERBERANCE, NOISINESS, SIGNATURE = (SETTING + name for name in ("reverberance", "noisiness", "signature"))


class Scorer(Stage):
    """A scorer defines `enroll` and `score`. It may define `pack` and `search` to go faster.

    On the wide front end it has a `twin`, a second instance that is given only speech limited to the telephone band.
    The twin scores whenever either the test or the enrolment is narrowband.
    """

    class Config(Stage.Config, frozen=True):
        cohort: Annotated[int, option("background speakers to normalise against; 0 for raw scores", ge=0)] = 100

    config: Config
    version: ClassVar[int] = 2  # raise it when `enroll` changes, so that cached models are rebuilt
    search_options: ClassVar[tuple[str, ...]] = ("cohort", "shortlist")  # those that `enroll` does not depend on
    needs_calibration: ClassVar[bool] = False  # no fixed threshold may stand in for one
    far_cohort: ClassVar[bool] = False  # each cohort speaker is also heard across a room
    limited = False  # this is the twin

    def enroll(self, speech: Speech) -> Arrays:
        """A speaker's model, as named arrays."""
        raise NotImplementedError

    def pack(self, models: list[Arrays]) -> Any:
        """Whatever `score` and `search` would rather be given than a list of models."""
        return models

    def score(self, speech: Speech, models: Any) -> Floats | Sequence[float]:
        """How well the speech matches each model; higher is better."""
        raise NotImplementedError

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        """The speech's scores on these models, measured against the cohort."""
        return against(scores, self.checked_scores(speech, self.cohort_models()))

    def cohort_model(self, speech: Speech) -> Arrays:
        """What is kept of a cohort speaker. A scorer that changes this also has its own `normalised`."""
        return self.enroll(speech)

    def pack_cohort(self, models: list[Arrays]) -> Any:
        return self.pack(models)

    def prepare_background(self) -> None:
        """Derive whatever is needed from the background model. `whovox train` ships what this builds."""
        if self.config.cohort:
            self.cohort_models()

    @cached_property
    def key(self) -> str:
        """Names everything about this scorer that its models depend on."""
        return self.context.shared((type(self), repr(self.config)), self._make_key)

    @property
    def scale(self) -> str:
        """Names everything that its scores depend on."""
        return f"{self.key}-cohort{self.config.cohort}" + "-far" * self.far_cohort

    @cached_property
    def twin(self) -> Self:
        twin = type(self)(self.config, self.opening, self.context)
        twin.limited, twin.key = True, f"{self.key}-narrow"
        return twin

    @property
    def views(self) -> list[Self]:
        return [self, self.twin] if self.context.background.wide else [self]

    @property
    def cohort(self) -> list[Speech]:
        """The background speakers, as this scorer hears them."""
        background = self.context.background
        return background.narrow_cohort if self.limited else background.cohort

    def heard(self, speech: Speech) -> Speech:
        return speech.narrowed if self.limited else speech

    def build(self, speech: Speech) -> Arrays:
        """The model that the gallery keeps. Its wideband half is there if wideband recordings are a fair share."""
        model: Arrays = {REVERBERANCE: np.array(speech.reverberance), NOISINESS: np.array(speech.noisiness)}
        wideband = [each for each in speech.recordings if not each.narrowband]
        if sum(each.seconds for each in wideband) >= min(speech.seconds / 2, 10):
            model |= self._half(Speech.join(wideband))
        if speech.wide:
            model |= {NARROW + name: array for name, array in self.twin._half(speech.narrowed).items()}
        return {name: np.asarray(array) for name, array in model.items()}

    def _half(self, speech: Speech) -> Arrays:
        return self.enroll(speech)

    def checked_scores(self, speech: Speech, models: Any) -> Floats:
        scores = np.asarray(self.score(speech, models), np.float64)
        if not np.isfinite(scores).all():
            raise WhovoxError("a score is not finite")
        return scores

    def modelled_cohort(self, cohort: Iterable[Speech]) -> Arrays:
        """Without reverberant voices to be measured against, any two people in one room would seem alike."""
        heard: Iterable[Speech] = map(copy, cohort)  # or each would hold on to all that is worked out from it
        if self.far_cohort and self.context.background.wide:
            heard = with_far_copies(heard)
        return stack([self.cohort_model(speech) for speech in heard])

    def cohort_models(self) -> Any:
        """The cohort that `whovox calibrate` made of the user's recordings, or else the background's."""
        background, size = self.context.background, self.config.cohort

        def build() -> Arrays:
            return self.modelled_cohort(self.cohort[:size])

        def load() -> Any:
            return self.pack_cohort(unstack(background.own_cohort(self.scale) or background.derived(self.scale, build)))

        return self.context.shared(self.scale, load)

    def split(self, models: Sequence[Arrays], narrowband: bool) -> list["Group"]:
        """The gallery's models, grouped by which of this scorer and its twin should score them for such a test."""
        wide, narrow = Group(self, [], []), Group(self.twin if self.context.background.wide else self, [], [])
        for at, model in enumerate(models):
            half = {} if narrowband else {k: v for k, v in model.items() if not k.startswith((NARROW, SETTING))}
            group = wide if half else narrow
            group.positions.append(at)
            group.models.append(half or _narrow_half(model))
        return [group for group in (wide, narrow) if group.models]

    def matches(self, speech: Speech, models: Sequence[Arrays]) -> list["Match"]:
        """A match for each of the gallery's models, best first."""
        found = []
        for group in self.split(models, speech.narrowband):
            scores = group.scorer.checked_scores(group.scorer.heard(speech), group.scorer.pack(group.models))
            found += group.matches(speech, list(enumerate(scores)))
        return best_first(found)

    def _make_key(self) -> str:
        kind = type(self)
        options = {k: v for k, v in msgspec.to_builtins(self.config).items() if k not in self.search_options}
        # Someone who is editing their own stage should never be handed models from its last version.
        source = b"" if kind.__module__.startswith("whovox.") else Path(inspect.getfile(kind)).read_bytes()
        return f"{kind.__name__.lower()}-{digest(repr(options), str(self.version), source)}"


def _narrow_half(model: Arrays) -> Arrays:
    return {k.removeprefix(NARROW): v for k, v in model.items() if k.startswith(NARROW) and SETTING not in k}


class Match(NamedTuple):
    position: int
    score: float
    narrowband: bool


def best_first(matches: list[Match]) -> list[Match]:
    return sorted(matches, key=lambda match: (-match.score, match.position))


class Group(NamedTuple):
    """Models that one scorer takes, and where they stand in the gallery's list."""

    scorer: Any
    positions: list[int]
    models: list[Arrays]

    def matches(self, speech: Speech, found: list[tuple[int, float]]) -> list[Match]:
        places, scores = [at for at, _ in found], np.array([score for _, score in found])
        if self.scorer.config.cohort:
            scores = self.scorer.normalised(self.scorer.heard(speech), scores, [self.models[at] for at in places])
        pairs = zip(places, scores.tolist(), strict=True)
        return [Match(self.positions[at], score, self.scorer.limited) for at, score in pairs]


class Rescorer(Scorer):
    """The base of the adapt slot: scores a shortlist again."""

    takes, gives = ("rankings",), "rankings"
    _interim: Ranking | None = None

    def prepare(self) -> None:
        self.prepare_background()
        speakers = self.context.speakers
        speakers.models(self, list(speakers.enrolled().values()))

    def process(self, ranking: Ranking) -> Iterator[Ranking]:
        if ranking.final or ranking.data is not None or not ranking.candidates:
            rescored = self._rescored(ranking)
            self._interim = None if ranking.final else rescored
            yield rescored
        elif (last := self._interim) and _subject(last) == _subject(ranking):  # the same again, with a later end
            yield replace(last, end=ranking.end)

    def _rescored(self, ranking: Ranking) -> Ranking:
        enrolled = self.context.speakers.enrolled()
        candidates: list[Candidate] = []
        shortlist = {each.speaker: each for each in ranking.candidates if each.speaker in enrolled}
        models = self.context.speakers.models(self, [enrolled[name] for name in shortlist])
        if models and ranking.data is not None and ranking.speech is not None:
            speech = Speech(ranking.data, ranking.speech, self.context.background.wide)
            vars(speech)["narrowband"] = ranking.narrowband  # as measured on the whole segment
            names = list(models)
            for position, score, _ in self.matches(speech, list(models.values())):
                each = shortlist[names[position]]
                rank = len(candidates) if each.rank < ranking.gallery_size else each.rank
                candidates.append(replace(each, score=score, rank=rank, parts={**each.parts, "adapt": score}))
        return replace(ranking, candidates=candidates, scorers=(*ranking.scorers, self.scale), data=None, speech=None)


def _subject(ranking: Ranking) -> tuple[int, float, float]:
    return ranking.segment, ranking.start, ranking.speech_s


class Unadapted(Stage):
    """Passes the ranking on as it is."""

    takes, gives = ("rankings",), "rankings"

    def process(self, ranking: Ranking) -> Iterator[Ranking]:
        yield replace(ranking, data=None, speech=None)
