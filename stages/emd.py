"""Identification by the Earth Mover's Distance from a speaker's codebook to the test's vectors."""

from typing import Annotated

import numpy as np

from whovox.models.arrays import Arrays, Floats
from whovox.models.codebooks import lbg
from whovox.models.emd import Index, Solver
from whovox.models.speech import Speech, Vectors
from whovox.stages.base import option
from whovox.stages.identify import Identifier


class Emd(Identifier):
    """The exact partial Earth Mover's Distance to each speaker's codebook."""

    class Config(Identifier.Config, frozen=True):
        vectors: Annotated[Vectors, option("what is compared")] = "dynamic"
        centroids: Annotated[int, option("size of a speaker's codebook", ge=1, le=1024)] = 64
        solver: Annotated[Solver, option("pot is the slow reference; the distances are the same")] = "fast"

    config: Config
    search_options = (*Identifier.search_options, "solver")

    def enroll(self, speech: Speech) -> Arrays:
        centroids, counts = lbg(speech.vectors(self.config.vectors), self.config.centroids)
        return {"centroids": centroids, "counts": counts}

    def pack(self, models: list[Arrays]) -> Index:
        centroids, counts = (np.stack([model[name] for model in models]) for name in ("centroids", "counts"))
        return Index(centroids, counts, self.config.solver)

    def search(self, speech: Speech, models: Index, top: int) -> list[tuple[int, float]]:
        return [(at, -distance) for at, distance in models.search(speech.vectors(self.config.vectors), top)]

    def score(self, speech: Speech, models: Index) -> Floats:
        return -models.distances(speech.vectors(self.config.vectors))
