"""Identification by the Earth Mover's Distance from a speaker's codebook to the test's vectors."""

from typing import Annotated, Any

import numpy as np

from whovox.models.arrays import Arrays, Floats, gathered
from whovox.models.codebooks import lbg
from whovox.models.emd import Index, Solver
from whovox.models.encoder import STRIDE, Encoder
from whovox.models.normalise import s_norm, unit
from whovox.models.speech import FRAME_S, Speech, Vectors
from whovox.stages.base import option
from whovox.stages.identify import Identifier

MOST_WINDOWS = 4  # in a speaker's model; longer enrolments get longer windows


class Emd(Identifier):
    """The exact partial Earth Mover's Distance to each speaker: between window embeddings, or frames and a codebook."""

    class Config(Identifier.Config, frozen=True):
        encoder: Annotated[bool, option("compare window embeddings, if the front end has an encoder")] = True
        window_s: Annotated[float, option("speech that one embedding covers", ge=0.2, le=600)] = 20.0
        vectors: Annotated[Vectors, option("what is compared without the encoder")] = "dynamic"
        centroids: Annotated[int, option("size of a speaker's codebook without the encoder", ge=1, le=1024)] = 64
        solver: Annotated[Solver, option("pot is the slow reference; the distances are the same")] = "fast"

    config: Config
    far_cohort = True
    search_options = (*Identifier.search_options, "solver")

    def enroll(self, speech: Speech) -> Arrays:
        if encoder := self._encoder:
            windows, counts = self._windows(speech, encoder)
            spare = (0, MOST_WINDOWS - len(counts))
            return {"centroids": np.pad(windows, [spare, (0, 0)], "edge"), "counts": np.pad(counts, spare)}
        centroids, sizes = lbg(speech.vectors(self.config.vectors), self.config.centroids)
        return {"centroids": centroids, "counts": sizes}

    def pack(self, models: list[Arrays]) -> Index:
        centroids, counts = gathered(models, "centroids", "counts")
        return Index(centroids, counts, self.config.solver)

    def search(self, speech: Speech, models: Index, top: int) -> list[tuple[int, float]]:
        vectors, weights = self._histogram(speech)
        return [(at, -distance) for at, distance in models.search(vectors, top, weights)]

    def score(self, speech: Speech, models: Index) -> Floats:
        return -models.distances(*self._histogram(speech))

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        if not self._encoder:
            return super().normalised(speech, scores, models)
        voices = unit(np.array([model["counts"] @ model["centroids"] for model in models]))
        cosines = 1 - scores**2 / 2  # of unit vectors that far apart
        return s_norm(cosines, self.cohort_model(speech)["voice"], voices, self.cohort_models())

    def cohort_model(self, speech: Speech) -> Arrays:
        if encoder := self._encoder:
            windows, counts = self._windows(speech, encoder)
            return {"voice": unit(counts @ windows)}
        return self.enroll(speech)

    def pack_cohort(self, models: list[Arrays]) -> Any:
        return np.stack([model["voice"] for model in models]) if self._encoder else self.pack(models)

    @property
    def _encoder(self) -> Encoder | None:
        return self.context.background.encoder if self.config.encoder else None

    def _histogram(self, speech: Speech) -> tuple[Floats, Floats | None]:
        encoder = self._encoder
        return self._windows(speech, encoder) if encoder else (speech.vectors(self.config.vectors), None)

    def _windows(self, speech: Speech, encoder: Encoder) -> tuple[Floats, Floats]:
        """Unit embeddings of equal windows, measured from the average voice, and the steps in each."""
        units = speech.steps(encoder).units
        count = min(max(1, int(len(units) * STRIDE * FRAME_S / self.config.window_s)), MOST_WINDOWS)
        windows = np.array_split(units, count)
        embeddings = np.array([encoder.embed(window) for window in windows])
        return unit(embeddings - self._average(encoder)), np.array([len(window) for window in windows], np.float32)

    def _average(self, encoder: Encoder) -> Floats:
        def build() -> Arrays:
            return {"voice": np.mean([each.embedding(encoder) for each in self.cohort], axis=0)}

        return self.context.background.derived(f"average-{self.key}", build)["voice"]
