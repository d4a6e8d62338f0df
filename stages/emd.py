"""Identification by the Earth Mover's Distance from a speaker's codebook to the test's vectors."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from whovox.models.arrays import Arrays, Floats
from whovox.models.codebooks import lbg
from whovox.models.speech import Speech, Vectors
from whovox.stages.base import option
from whovox.stages.identify import Identifier

if TYPE_CHECKING:
    from whovox.models.emd import Index


class Emd(Identifier):
    """The exact partial Earth Mover's Distance to each speaker's codebook."""

    class Config(Identifier.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "dynamic"
        centroids: Annotated[int, option("size of a speaker's codebook", ge=1, le=1024)] = 64

    config: Config

    def enroll(self, speech: Speech) -> Arrays:
        centroids, counts = lbg(speech.vectors(self.config.vectors), self.config.centroids)
        return {"centroids": centroids, "counts": counts}

    def pack(self, models: list[Arrays]) -> tuple["Index", int]:
        from whovox.models.emd import Index

        centroids, counts = (np.stack([model[name] for model in models]) for name in ("centroids", "counts"))
        return Index(centroids, counts), len(models)

    def search(self, speech: Speech, models: tuple["Index", int], top: int) -> list[tuple[int, float]]:
        return [(at, -distance) for at, distance in models[0].search(speech.vectors(self.config.vectors), top)]

    def score(self, speech: Speech, models: tuple["Index", int]) -> Floats:
        return np.array([score for _, score in sorted(self.search(speech, models, models[1]))])
