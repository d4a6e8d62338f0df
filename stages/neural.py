"""Identification by the embeddings of a pretrained speaker model."""

from pathlib import Path
from typing import Annotated

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Arrays, Floats
from whovox.models.background import digest
from whovox.models.encoder import TELEPHONE
from whovox.models.errors import UsageError
from whovox.models.normalise import NEAREST, unit
from whovox.models.pretrained import CAMPPLUS, Pretrained
from whovox.models.speech import Speech
from whovox.stages.base import option
from whovox.stages.identify import Identifier

LONGEST_PIECE = 1000  # frames that the model hears at once
COHORT_FRAMES = 600  # of each background speaker: the user's machine has to embed them


class Neural(Identifier):
    """The cosine between embeddings of a pretrained ONNX model, CAM++ unless another is named."""

    class Config(Identifier.Config, frozen=True):
        model: Annotated[str, option("a 3D-Speaker or WeSpeaker ONNX file; by default CAM++ is downloaded")] = ""
        cohort: Annotated[int, option("background speakers to normalise against", ge=2)] = 300

    config: Config
    needs_calibration = True
    sure_score = 0.42  # about where CAM++ names someone in a gallery of 30

    def setup(self) -> None:
        if not self.context.background.wide or self.format.columns != fbank.BANDS:
            raise UsageError(f"it takes the 80 cepstra of mfcc stage wide, and is given {self.format.front_end}")
        if self.config.model and not Path(self.config.model).expanduser().is_file():
            raise UsageError(f"there is no model at {self.config.model}")
        super().setup()

    @property
    def model(self) -> Pretrained:
        path = self.config.model
        return self.context.shared(
            (Pretrained, path), lambda: Pretrained(Path(path).expanduser() if path else CAMPPLUS.fetch())
        )

    def enroll(self, speech: Speech) -> Arrays:
        """Pauses are heard too: the model learnt on unbroken audio, and does worse on speech frames alone."""
        pieces = [
            piece
            for each in speech.recordings
            for piece in np.array_split(each.bands, -(-len(each.frames) // LONGEST_PIECE))
        ]
        return {"embedding": unit(np.sum([len(piece) * self._embed(piece) for piece in pieces], axis=0))}

    def pack(self, models: list[Arrays]) -> tuple[Floats, Floats]:
        space: Space = self.cohort_models()
        return space.place(np.array([model["embedding"] for model in models]))

    def score(self, speech: Speech, models: tuple[Floats, Floats]) -> Floats:
        (voice,), (commonness,) = self.pack([self.enroll(speech)])
        scores: Floats = models[0] @ voice - (models[1] + commonness) / 4
        return scores

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        return scores  # `score` has allowed for the cohort, so that the model runs only once

    def cohort_model(self, speech: Speech) -> Arrays:
        return {"halves": np.array([self._embed(half) for half in np.array_split(speech.bands[:COHORT_FRAMES], 2)])}

    def pack_cohort(self, models: list[Arrays]) -> "Space":
        return Space(np.array([model["halves"] for model in models]))

    def _make_key(self) -> str:
        return f"neural-{digest(self.model.weights, str(self.version))}"

    def _embed(self, bands: Floats) -> Floats:
        return self.model(_with_treble(bands) if self.limited else bands)


def _with_treble(bands: Floats) -> Floats:
    """Noise that follows the level, where a telephone leaves nothing: the model makes little of empty bands."""
    edge = TELEPHONE.stop
    noise = np.random.default_rng(0).normal(0, 0.7, (len(bands), fbank.BANDS - edge))
    return np.hstack([bands[:, :edge], 0.7 * bands[:, edge - 10 : edge - 2].mean(axis=1, keepdims=True) + noise])


class Space:
    """Embeddings centred on the cohort, with the directions in which one speaker's vary played down."""

    def __init__(self, halves: Floats) -> None:
        differences = halves[:, 0] - halves[:, 1]
        variances, axes = np.linalg.eigh(differences.T @ differences)
        self._centre = halves.mean(axis=(0, 1))
        self._whitening = axes / np.sqrt(1 + 0.5 * variances / max(variances.mean(), 1e-12))
        self._cohort = unit((unit(halves.sum(axis=1)) - self._centre) @ self._whitening)

    def place(self, embeddings: Floats) -> tuple[Floats, Floats]:
        """Unit vectors, and how like the nearest of the cohort each is."""
        voices = unit((embeddings - self._centre) @ self._whitening)
        return voices, np.sort(voices @ self._cohort.T, axis=1)[:, -NEAREST:].mean(axis=1)
