"""The adapt slot's Gaussian mixtures. Each score is a mean log likelihood ratio against the universal model."""

from collections.abc import Callable
from functools import cached_property, lru_cache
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
    rotation: Floats | None  # of every vector
    tagger: Tagger
    pool: Floats  # the sums of each tag, for every background speaker who is not in the UBM
    pooled: Callable[[tuple[int, ...]], Floats]  # the total of some of those, kept for recent shortlists


class Ubm(Rescorer):
    """GMM-UBM: the universal background model, with its means adapted to each speaker."""

    class Config(Rescorer.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "static"
        mixtures: Annotated[int, option("Gaussians in a model", ge=2, le=1024, multiple_of=2)] = 32
        relevance: Annotated[float, option("frames that move a mean half way to the speaker's", gt=0, le=1e6)] = 4
        ubm_speakers: Annotated[int, option("background speakers in the UBM, half of them at most", ge=1)] = 60
        decorrelate: Annotated[bool, option("rotate the vectors to suit diagonal Gaussians")] = False
        soft: Annotated[bool, option("share each frame among the tags, and pool a speaker's neighbours")] = False

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        frames = gmm.moments(self._vectors(speech))
        return {"coefficients": gmm.adapt(self.universe.ubm, frames, self.config.relevance).coefficients()}

    def pack(self, models: list[Arrays]) -> Any:
        return np.stack([model["coefficients"] for model in models])

    def score(self, speech: Speech, models: Any) -> Floats:
        return self._ratios(gmm.moments(self._vectors(speech)), models)

    def prepare_background(self) -> None:
        _ = self.universe
        super().prepare_background()

    @cached_property
    def universe(self) -> Universe:
        config = self.config
        key = f"universe-{config.vectors}-{config.mixtures}-{config.ubm_speakers}"
        key += "-decorrelated" * config.decorrelate + "-soft" * config.soft + "-narrow" * self.limited

        def load() -> Universe:
            arrays = self.context.background.derived(key, self._train)
            ubm, tagger = (Gmm(*(arrays[f"{name}_{field}"] for field in Gmm._fields)) for name in ("ubm", "tagger"))
            pool = arrays["pool"]
            pooled = lru_cache(500)(lambda speakers: pool[list(speakers)].sum(axis=0))
            return Universe(ubm, ubm.coefficients()[None], arrays.get("rotation"), Tagger(tagger), pool, pooled)

        return self.context.shared(key, load)

    def _vectors(self, speech: Speech) -> Floats:
        vectors, rotation = speech.vectors(self.config.vectors), self.universe.rotation
        return vectors if rotation is None else vectors @ rotation

    def _sums(self, tagger: Tagger, frames: Floats) -> Floats:
        return tagger.shared_sums(frames) if self.config.soft else tagger.sums(tagger.tag(frames))

    def _ratios(self, frames: Floats, coefficients: Floats) -> Floats:
        likelihoods = gmm.log_likelihood(np.concatenate([self.universe.ubm_coefficients, coefficients]), frames)
        ratios: Floats = likelihoods[1:] - likelihoods[0]
        return ratios

    @property
    def _pool_from(self) -> int:
        """Background speakers before this one make the UBM. The rest are the pool that cohorts are drawn from."""
        return min(self.config.ubm_speakers, len(self.cohort) // 2)

    def _train(self) -> Arrays:
        def sample(speakers: list[Floats]) -> Floats:
            frames = np.concatenate(speakers)
            return frames[:: 1 + len(frames) // TRAINING_FRAMES]

        arrays: Arrays = {}
        speakers, mixtures = [speech.vectors(self.config.vectors) for speech in self.cohort], self.config.mixtures
        if self.config.decorrelate:
            arrays["rotation"] = rotation = gmm.decorrelation(sample(speakers), mixtures)
            speakers = [frames @ rotation for frames in speakers]
        ubm, tags = gmm.fit(sample(speakers[: self._pool_from]), mixtures), gmm.fit(sample(speakers), mixtures)
        for name, model in (("ubm", ubm), ("tagger", tags)):
            arrays |= {f"{name}_{field}": array for field, array in model._asdict().items()}
        tagger = Tagger(tags)
        return arrays | {"pool": np.stack([self._sums(tagger, frames) for frames in speakers[self._pool_from :]])}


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
        tagger, frames = self.universe.tagger, self._vectors(speech)
        sums = self._sums(tagger, frames)
        divergences = tagger.divergences(sums, self.universe.pool)
        divergences[divergences < 1e-3] = np.inf  # a background speaker is not their own neighbour
        neighbours = np.argsort(divergences, kind="stable")[: self.config.neighbours]
        tagged = tagger.tag(frames) if self.config.literal else tagger.grouped(sums)
        return {"neighbours": neighbours, **tagged._asdict()}

    def _material(self, model: Arrays) -> Material:
        pooled = self.universe.pooled(tuple(model["neighbours"].tolist()))
        if self.config.literal:
            cohort = Tagged.join([self._tagged_pool()[at] for at in model["neighbours"]])
        else:
            cohort = self.universe.tagger.grouped(
                pooled if self.config.soft else self.universe.pool[model["neighbours"]]
            )
        return Material(Tagged(model["moments"], model["tags"]), cohort, pooled)

    def _tagged_pool(self) -> list[Tagged]:
        tagger, pool = self.universe.tagger, self.cohort[self._pool_from :]
        return self.context.shared(tagger, lambda: [tagger.tag(self._vectors(speech)) for speech in pool])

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
        tagger, frames = self.universe.tagger, self._vectors(speech)
        if self.config.measure == "likelihood":
            test = tagger.tag(frames)
            return self._ratios(test.moments, self._top_bottom(models, test))
        sums = self._sums(tagger, frames)
        built = tagger.top_bottom_models(models, sums[:, 0], self._passes, self.config.relevance)
        by_tag = np.argsort(np.argsort(-sums[:, 0], kind="stable"))
        heard, modelled = self._shift(sums), self._direction(built.means[:, by_tag] - tagger.model.means)
        cosines: Floats = modelled @ heard
        return s_norm(cosines, heard, modelled, self.cohort_models()) if self.config.cohort else cosines

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        """Cosines are normalised in `score`, while the models made for this test are at hand."""
        return super().normalised(speech, scores, models) if self.config.measure == "likelihood" else scores

    def cohort_model(self, speech: Speech) -> Arrays:
        if self.config.measure == "likelihood":
            return self.enroll(speech)
        shift = self._shift(self._sums(self.universe.tagger, self._vectors(speech)))
        return {"shift": np.round(shift / np.abs(shift).max() * 127).astype(np.int8)}

    def pack_cohort(self, models: list[Arrays]) -> Any:
        if self.config.measure == "likelihood":
            return self.pack(models)
        return unit(np.array([model["shift"] for model in models], np.float32))

    def _shift(self, sums: Floats) -> Floats:
        """The direction in which MAP would move the tagger's means, given each tag's moments."""
        counts, means = sums[:, :1], self.universe.tagger.model.means
        return self._direction((sums[:, 1 : 1 + means.shape[1]] - counts * means) / (counts + self.config.relevance))

    def _direction(self, moves: Floats) -> Floats:
        tags = self.universe.tagger.model
        return unit((moves * np.sqrt(tags.weights[:, None] / tags.variances)).reshape(*moves.shape[:-2], -1))
