"""Scores measured against a cohort: how far a match stands out from the best that other people manage."""

import numpy as np

from whovox.models.arrays import Floats

NEAREST = 40


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def against(scores: Floats, cohort_scores: Floats) -> Floats:
    """In standard deviations above the best cohort scores.

    The best come from the speakers who are most alike in voice and channel, so the cohort fits itself to the audio.
    """
    mean, deviation = _standing(cohort_scores, NEAREST)
    normalised: Floats = (scores - mean) / deviation
    return normalised


def s_norm(cosines: Floats, test: Floats, models: Floats, cohort: Floats) -> Floats:
    """Adaptive S-norm: the mean of the test's view and each model's. All three are unit vectors, in rows."""
    voices = np.vstack([test, models])
    # A matrix product first copies the cohort, which is most of the work for a shortlist.
    cohort_cosines = np.vecdot(cohort[:, None], voices).T if len(voices) < 8 else voices @ cohort.T
    means, deviations = _standing(cohort_cosines, max(NEAREST, len(cohort) // 3))
    normalised: Floats = ((cosines - means[0]) / deviations[0] + (cosines - means[1:]) / deviations[1:]) / 2
    return normalised


def _standing(cohort_scores: Floats, count: int) -> tuple[Floats, Floats]:
    """The mean and deviation of each row's best."""
    nearest = np.sort(cohort_scores)[..., -count:]
    return nearest.mean(axis=-1), np.maximum(nearest.std(axis=-1), 1e-6)
