"""The adapt slot's Gaussian mixtures. Each score is a mean log likelihood ratio against the universal model."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from whovox.models import gmm
from whovox.models.arrays import Arrays, Floats
from whovox.models.gmm import Gmm
from whovox.models.normalise import s_norm, unit
from whovox.models.speech import Speech, Vectors
from whovox.models.tdbu import Material, Tagged, Tagger
from whovox.stages.base import option
from whovox.stages.scoring import Rescorer

TRAINING_FRAMES = 100_000  # ample for a few dozen Gaussians
PASSES_ON_FRAMES, PASSES_ON_GROUPS = 10, 2

Measure = Literal["likelihood", "cosine"]


class Universe(NamedTuple):
    """What these stages know of the background speakers."""

    ubm: Gmm
    ubm_coefficients: Floats
    tagger: Tagger
    tags: Gmm
    pool: Floats  # the sums of each tag, for every background speaker who is not in the UBM


class Ubm(Rescorer):
    """GMM-UBM: the universal background model, with its means adapted to each speaker."""

    class Config(Rescorer.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "static"
        mixtures: Annotated[int, option("Gaussians in a model", ge=2, le=1024, multiple_of=2)] = 32
        relevance: Annotated[float, option("frames that move a mean half way to the speaker's", gt=0, le=1e6)] = 4
        ubm_speakers: Annotated[int, option("background speakers in the UBM, half of them at most", ge=1)] = 60

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        frames = gmm.moments(speech.vectors(self.config.vectors))
        return {"coefficients": gmm.adapt(self.universe.ubm, frames, self.config.relevance).coefficients()}

    def pack(self, models: list[Arrays]) -> Any:
        return np.stack([model["coefficients"] for model in models])

    def score(self, speech: Speech, models: Any) -> Floats:
        return self._ratios(gmm.moments(speech.vectors(self.config.vectors)), models)

    def prepare_background(self) -> None:
        _ = self.universe
        super().prepare_background()

    @cached_property
    def universe(self) -> Universe:
        config = self.config
        key = f"universe-{config.vectors}-{config.mixtures}-{config.ubm_speakers}{'-narrow' * self.limited}"

        def load() -> Universe:
            arrays = self.context.background.derived(key, self._train)
            ubm, tagger = (Gmm(*(arrays[f"{name}_{field}"] for field in Gmm._fields)) for name in ("ubm", "tagger"))
            return Universe(ubm, ubm.coefficients()[None], Tagger(tagger), tagger, arrays["pool"])

        return self.context.shared(key, load)

    def _ratios(self, frames: Floats, coefficients: Floats) -> Floats:
        likelihoods = gmm.log_likelihood(np.concatenate([self.universe.ubm_coefficients, coefficients]), frames)
        ratios: Floats = likelihoods[1:] - likelihoods[0]
        return ratios

    def _background_vectors(self) -> tuple[list[Floats], list[Floats]]:
        """Those of the UBM's speakers, and those of the pool that cohorts are drawn from."""
        speakers = [speech.vectors(self.config.vectors) for speech in self.cohort]
        split = min(self.config.ubm_speakers, len(speakers) // 2)
        return speakers[:split], speakers[split:]

    def _train(self) -> Arrays:
        def fit(speakers: list[Floats]) -> Gmm:
            frames = np.concatenate(speakers)
            return gmm.fit(frames[:: 1 + len(frames) // TRAINING_FRAMES], self.config.mixtures)

        universal, pool = self._background_vectors()
        models = {"ubm": fit(universal), "tagger": fit(universal + pool)}
        tagger = Tagger(models["tagger"])
        arrays = {
            f"{name}_{field}": array for name, model in models.items() for field, array in model._asdict().items()
        }
        return arrays | {"pool": np.stack([tagger.sums(tagger.tag(frames)) for frames in pool])}


class Cohort(Ubm):
    """GMM-cohort UBM: a model of the most similar background speakers, with its means adapted to the speaker."""

    class Config(Ubm.Config, frozen=True):
        neighbours: Annotated[int, option("background speakers who fill in a speaker's model", ge=1)] = 5
        literal: Annotated[bool, option("run EM and MAP on every frame, not on one group a tag: far slower")] = False

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        material = self._material(self._gather(speech))
        model = self.universe.tagger.cohort_models([material], self._passes, self.config.relevance)
        return {"coefficients": model.coefficients()[0]}

    @property
    def _passes(self) -> int:
        return PASSES_ON_FRAMES if self.config.literal else PASSES_ON_GROUPS

    def _gather(self, speech: Speech) -> Arrays:
        """The tagged enrolment, and which speakers of the pool are nearest to it."""
        tagger = self.universe.tagger
        tagged = tagger.tag(speech.vectors(self.config.vectors))
        sums = tagger.sums(tagged)
        divergences = tagger.divergences(sums, self.universe.pool)
        divergences[divergences < 1e-3] = np.inf  # a background speaker is not their own neighbour
        neighbours = np.argsort(divergences, kind="stable")[: self.config.neighbours]
        return {"neighbours": neighbours, **(tagged if self.config.literal else tagger.grouped(sums))._asdict()}

    def _material(self, model: Arrays) -> Material:
        sums = self.universe.pool[model["neighbours"]]
        if self.config.literal:
            cohort = Tagged.join([self._tagged_pool()[at] for at in model["neighbours"]])
        else:
            cohort = self.universe.tagger.grouped(sums)
        return Material(Tagged(model["moments"], model["tags"]), cohort, sums.sum(axis=0))

    def _tagged_pool(self) -> list[Tagged]:
        tagger = self.universe.tagger
        return self.context.shared(tagger, lambda: [tagger.tag(frames) for frames in self._background_vectors()[1]])

    def _top_bottom(self, speakers: list[Material], speech: Tagged) -> Floats:
        tagger = self.universe.tagger
        histogram = np.bincount(speech.tags, speech.moments[:, 0], tagger.size).astype(np.float32)
        return tagger.top_bottom_models(speakers, histogram, self._passes, self.config.relevance).coefficients()


class Tdbu(Cohort):
    """Top-down bottom-up: separate cohort models for the enrolment's commoner and rarer sounds, joined 7:3."""

    def enroll(self, speech: Speech) -> Arrays:
        material = self._material(self._gather(speech))
        return {"coefficients": self._top_bottom([material], material.enrolment)[0]}


class TdbuTth(Cohort):
    """TDBU with the sounds ranked by the test's own histogram, so every model is built afresh for each test."""

    class Config(Cohort.Config, frozen=True):
        measure: Annotated[Measure, option("cosine compares how the model's and the test's means have moved")] = (
            "likelihood"
        )

    config: Config
    far_cohort = True

    def enroll(self, speech: Speech) -> Arrays:
        return self._gather(speech)

    def pack(self, models: list[Arrays]) -> list[Material]:
        return [self._material(model) for model in models]

    def score(self, speech: Speech, models: list[Material]) -> Floats:
        tagger = self.universe.tagger
        test = tagger.tag(speech.vectors(self.config.vectors))
        if self.config.measure == "likelihood":
            return self._ratios(test.moments, self._top_bottom(models, test))
        sums = tagger.sums(test)
        built = tagger.top_bottom_models(models, sums[:, 0], self._passes, self.config.relevance)
        by_tag = np.argsort(np.argsort(-sums[:, 0], kind="stable"))
        heard, modelled = self._shift(sums), self._direction(built.means[:, by_tag] - self.universe.tags.means)
        cosines: Floats = modelled @ heard
        return s_norm(cosines, heard, modelled, self.cohort_models()) if self.config.cohort else cosines

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        """Cosines are normalised in `score`, while the models made for this test are at hand."""
        return super().normalised(speech, scores, models) if self.config.measure == "likelihood" else scores

    def cohort_model(self, speech: Speech) -> Arrays:
        if self.config.measure == "likelihood":
            return self.enroll(speech)
        tagger = self.universe.tagger
        shift = self._shift(tagger.sums(tagger.tag(speech.vectors(self.config.vectors))))
        return {"shift": np.round(shift / np.abs(shift).max() * 127).astype(np.int8)}

    def pack_cohort(self, models: list[Arrays]) -> Any:
        if self.config.measure == "likelihood":
            return self.pack(models)
        return unit(np.array([model["shift"] for model in models], np.float32))

    def _shift(self, sums: Floats) -> Floats:
        """The direction in which MAP would move the tagger's means, given each tag's moments."""
        counts, means = sums[:, :1], self.universe.tags.means
        return self._direction((sums[:, 1 : 1 + means.shape[1]] - counts * means) / (counts + self.config.relevance))

    def _direction(self, moves: Floats) -> Floats:
        tags = self.universe.tags
        return unit((moves * np.sqrt(tags.weights[:, None] / tags.variances)).reshape(*moves.shape[:-2], -1))
