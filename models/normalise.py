"""Scores measured against a cohort: how far a match stands out from the best that other people manage."""

from collections.abc import Callable, Sequence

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


class Yardstick:
    """A cohort of unit vectors. It remembers where each enrolment stands among them."""

    def __init__(self, cohort: Floats) -> None:
        self._cohort = cohort
        self._standings: dict[int, tuple[Floats, Floats]] = {}

    def s_norm(
        self, cosines: Floats, test: Floats, enrolments: Sequence[Floats], direction: Callable[[Floats], Floats]
    ) -> Floats:
        """Adaptive S-norm: the mean of the test's view and each enrolment's, whose unit vector `direction` gives."""
        keys = [hash(each.tobytes()) for each in enrolments]
        for key, enrolment in zip(keys, enrolments, strict=True):
            if key not in self._standings:
                self._standings[key] = self._stand(direction(enrolment))
        (mean, deviation), (means, deviations) = self._stand(test), np.transpose([*map(self._standings.get, keys)])
        normalised: Floats = ((cosines - mean) / deviation + (cosines - means) / deviations) / 2
        return normalised

    def _stand(self, voice: Floats) -> tuple[Floats, Floats]:
        return _standing(self._cohort @ voice, max(NEAREST, len(self._cohort) // 3))


def _standing(cohort_scores: Floats, count: int) -> tuple[Floats, Floats]:
    """The mean and deviation of the best."""
    nearest = np.sort(cohort_scores)[-count:]
    return nearest.mean(), np.maximum(nearest.std(), 1e-6)
