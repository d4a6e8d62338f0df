"""Identification by the embeddings of a pretrained speaker model."""

from pathlib import Path
from typing import Annotated

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Arrays, Floats, gathered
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
SKETCH_SHARE = 0.15  # of a cosine: the bundled encoder is far weaker, but errs differently and has run already
COMMONNESS = 0.4  # how much each side's likeness to the cohort counts against a match


class Neural(Identifier):
    """The cosine between embeddings of a pretrained ONNX model, CAM++ unless another is named, and the encoder's."""

    class Config(Identifier.Config, frozen=True):
        model: Annotated[str, option("a 3D-Speaker or WeSpeaker ONNX file; by default CAM++ is downloaded")] = ""
        cohort: Annotated[int, option("background speakers to normalise against", ge=2)] = 300

    config: Config
    needs_calibration = True
    sure_score, hopeful_score = 0.3, 0.06  # CAM++ names someone from about 0.22 in a gallery of 4, and 0.3 in one of 30

    def setup(self) -> None:
        if not self.context.background.wide or self.format.columns != fbank.BANDS:
            raise UsageError(f"it takes the 80 cepstra of mfcc stage wide, and is given {self.format.front_end}")
        if self.config.model and not Path(self.config.model).expanduser().is_file():
            raise UsageError(f"there is no model at {self.config.model}")
        super().setup()

    def prepare(self) -> None:
        self.twin.cohort_models()  # or the first call would hold up every stream while the cohort is embedded
        super().prepare()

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
        embedding = unit(np.sum([len(piece) * self._embed(piece) for piece in pieces], axis=0))
        return {"embedding": embedding, "sketch": self._sketch(speech)}

    def pack(self, models: list[Arrays]) -> tuple[Floats, Floats]:
        space: Space = self.cohort_models()
        return space.place(*gathered(models, "embedding", "sketch"))

    def score(self, speech: Speech, models: tuple[Floats, Floats]) -> Floats:
        (voice,), (commonness,) = self.pack([self.enroll(speech)])
        scores: Floats = models[0] @ voice - COMMONNESS * (models[1] + commonness)
        return scores

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        return scores  # `score` has allowed for the cohort, so that the model runs only once

    def cohort_model(self, speech: Speech) -> Arrays:
        halves = np.array([self._embed(half) for half in np.array_split(speech.bands[:COHORT_FRAMES], 2)])
        return {"halves": halves, "sketch": self._sketch(speech)}

    def pack_cohort(self, models: list[Arrays]) -> "Space":
        return Space(*gathered(models, "halves", "sketch"))

    def _make_key(self) -> str:
        return f"neural-{digest(self.model.weights, str(self.version))}"

    def _embed(self, bands: Floats) -> Floats:
        return self.model(_with_treble(bands) if self.limited else bands)

    def _sketch(self, speech: Speech) -> Floats:
        encoder = self.context.background.encoder
        return speech.embedding(encoder) if encoder else np.empty(0, np.float32)


def _with_treble(bands: Floats) -> Floats:
    """Noise that follows the level, where a telephone leaves nothing: the model makes little of empty bands."""
    edge = TELEPHONE.stop
    noise = np.random.default_rng(0).normal(0, 0.7, (len(bands), fbank.BANDS - edge))
    return np.hstack([bands[:, :edge], 0.7 * bands[:, edge - 10 : edge - 2].mean(axis=1, keepdims=True) + noise])


class Space:
    """Embeddings centred on the cohort, with the directions in which one speaker's vary played down."""

    def __init__(self, halves: Floats, sketches: Floats) -> None:
        differences = halves[:, 0] - halves[:, 1]
        variances, axes = np.linalg.eigh(differences.T @ differences)
        self._centre, self._average_sketch = halves.mean(axis=(0, 1)), sketches.mean(axis=0)
        self._whitening = axes / np.sqrt(1 + 0.5 * variances / max(variances.mean(), 1e-12))
        self._cohort = self._voices(unit(halves.sum(axis=1)), sketches)

    def place(self, embeddings: Floats, sketches: Floats) -> tuple[Floats, Floats]:
        """Unit vectors, and how like the nearest of the cohort each is."""
        voices = self._voices(embeddings, sketches)
        return voices, np.sort(voices @ self._cohort.T, axis=1)[:, -NEAREST:].mean(axis=1)

    def _voices(self, embeddings: Floats, sketches: Floats) -> Floats:
        embeddings, sketches = (embeddings - self._centre) @ self._whitening, sketches - self._average_sketch
        return unit(np.hstack([unit(embeddings) * (1 - SKETCH_SHARE) ** 0.5, unit(sketches) * SKETCH_SHARE**0.5]))
