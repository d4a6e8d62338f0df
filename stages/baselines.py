"""The two classic identifiers that EMD is measured against: VQ distortion, and a Gaussian mixture per speaker."""

from typing import Annotated

import numpy as np

from whovox.models import gmm
from whovox.models.arrays import Arrays, Floats
from whovox.models.codebooks import lbg
from whovox.models.emd import LARGEST, Index
from whovox.models.speech import Speech, Vectors
from whovox.stages.base import option
from whovox.stages.identify import Identifier


class Vq(Identifier):
    """The mean distance from the test's vectors to their nearest centroids in each speaker's codebook."""

    class Config(Identifier.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "dynamic"
        centroids: Annotated[int, option("size of a speaker's codebook", ge=1, le=1024)] = 128

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        return {"centroids": lbg(speech.vectors(self.config.vectors), self.config.centroids)[0]}

    def pack(self, models: list[Arrays]) -> Index:
        """Distortion is the EMD to centroids that never fill up."""
        centroids = np.stack([model["centroids"] for model in models])
        return Index(centroids, np.full(centroids.shape[:2], LARGEST))

    def search(self, speech: Speech, models: Index, top: int) -> list[tuple[int, float]]:
        return [(at, -distance) for at, distance in models.search(speech.vectors(self.config.vectors), top)]

    def score(self, speech: Speech, models: Index) -> Floats:
        return -models.distances(speech.vectors(self.config.vectors))


class SpeakerGmm(Identifier):
    """The mean log likelihood under each speaker's own diagonal Gaussian mixture."""

    class Config(Identifier.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "dynamic"
        mixtures: Annotated[int, option("Gaussians in a speaker's model", ge=1, le=1024)] = 32

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        return {"coefficients": gmm.fit(speech.vectors(self.config.vectors), self.config.mixtures).coefficients()}

    def pack(self, models: list[Arrays]) -> Floats:
        return np.stack([model["coefficients"] for model in models])

    def score(self, speech: Speech, models: Floats) -> Floats:
        return gmm.log_likelihood(models, gmm.moments(speech.vectors(self.config.vectors)))
