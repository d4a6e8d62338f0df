"""Scores measured against a cohort: how far a match stands out from the best that other people manage."""

import numpy as np

from whovox.models.arrays import Floats

NEAREST = 40


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def against(scores: Floats, cohort_scores: Floats) -> Floats:
    """In standard deviations above the best cohort scores: one row of those for all the scores, or a row for each.

    The best come from the speakers who are most alike in voice and channel, so the cohort fits itself to the audio.
    """
    nearest = np.sort(cohort_scores)[..., -NEAREST:]
    normalised: Floats = (scores - nearest.mean(axis=-1)) / np.maximum(nearest.std(axis=-1), 1e-6)
    return normalised


def s_norm(cosines: Floats, test: Floats, models: Floats, cohort: Floats) -> Floats:
    """Adaptive S-norm: the mean of the test's view and each model's. All three are unit vectors, in rows."""
    cohort_cosines = np.vstack([test, models]) @ cohort.T
    return (against(cosines, cohort_cosines[0]) + against(cosines, cohort_cosines[1:])) / 2
