"""How alike two recordings' settings are: the room, the noise and the microphone.

Embeddings and mean spectra are whitened on the cohort, so that what commonly sets people apart, such as their sex,
counts for little. Two people then agree only by chance, or in what is unusual about where both were recorded.
"""

from collections.abc import Sequence

import numpy as np

from whovox.models.arrays import Arrays, Floats
from whovox.models.encoder import Encoder
from whovox.models.normalise import unit
from whovox.models.speech import Speech

SHARES = {"embedding": 0.7, "spectrum": 0.3}  # the first shows a room best, and the second a microphone
LEAST_VARIANCE = 0.2  # of the average direction's


def fit(cohort: Sequence[Speech], encoder: Encoder) -> Arrays:
    tables: Arrays = {}
    for name, rows in zip(SHARES, zip(*(_traits(each, encoder) for each in cohort), strict=True), strict=True):
        variances, axes = np.linalg.eigh(np.cov(rows, rowvar=False))
        whitening = axes / np.sqrt(variances + LEAST_VARIANCE * variances.mean())
        tables |= {f"{name}_mean": np.mean(rows, axis=0), name: whitening.astype(np.float32)}
    return tables


def signature(speech: Speech, encoder: Encoder, tables: Arrays) -> Floats:
    """A unit vector. Its product with another is the two recordings' likeness."""
    traits = zip(SHARES.items(), _traits(speech, encoder), strict=True)
    parts = [unit((trait - tables[f"{name}_mean"]) @ tables[name]) * share**0.5 for (name, share), trait in traits]
    return np.concatenate(parts, dtype=np.float32)


def _traits(speech: Speech, encoder: Encoder) -> tuple[Floats, Floats]:
    return speech.embedding(encoder), speech.vectors("static").mean(axis=0)
