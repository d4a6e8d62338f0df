"""Speaker models for sparse enrolments, filled in from similar background speakers: cohort, TDBU and TDBU-TTH.

A speaker-independent mixture tags each frame with its best component. Tagged frames may be merged into one group
a tag. The same code then runs the literal method on frames, or the fast one on groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whovox.models import gmm
from whovox.models.arrays import Floats, Ints
from whovox.models.codebooks import sum_by
from whovox.models.gmm import Gmm

TOP_SHARE = 0.7
PRIOR_FRAMES = 4  # of the tagger's own, that steady a tag's Gaussian where a speaker has few
BATCH_ROWS = 8192  # small problems are solved together, up to this many groups


class Tagged(NamedTuple):
    """Moments of groups of frames, and each group's tag."""

    moments: Floats
    tags: Ints

    @staticmethod
    def join(parts: Sequence["Tagged"]) -> "Tagged":
        return Tagged(np.concatenate([part.moments for part in parts]), np.concatenate([part.tags for part in parts]))


class Material(NamedTuple):
    """What a speaker's model is made of."""

    enrolment: Tagged
    cohort: Tagged
    cohort_sums: Floats  # (tags, 1 + 2d), where EM starts


class Tagger:
    def __init__(self, model: Gmm) -> None:
        self.model, self.size = model, len(model.weights)
        self._coefficients = model.coefficients()
        ones = np.ones_like(model.weights)[:, None]
        self._prior = PRIOR_FRAMES * np.hstack([ones, model.means, model.variances + model.means**2])
        self._floor = gmm.FLOOR * (model.weights @ (model.variances + (model.means - model.weights @ model.means) ** 2))

    def tag(self, frames: Floats) -> Tagged:
        moments = gmm.moments(frames)
        return Tagged(moments, (moments @ self._coefficients.T).argmax(axis=1))

    def sums(self, speech: Tagged) -> Floats:
        """The moments of each tag; the first column is the histogram."""
        return sum_by(speech.tags, speech.moments, self.size).astype(np.float32)

    def shared_sums(self, frames: Floats) -> Floats:
        """The same, with each frame shared among the tags by its posteriors."""
        return gmm.expect(self.model, gmm.moments(frames))

    def grouped(self, sums: Floats) -> Tagged:
        """Sums (..., tags, 1 + 2d) as groups."""
        rows = sums.reshape(-1, sums.shape[-1])
        return Tagged(rows, np.arange(len(rows)) % self.size)

    def divergences(self, sums: Floats, pool: Floats) -> Floats:
        """The symmetric KL divergence from a speaker to each of a pool's, with histograms matched.

        Both mixtures have a Gaussian for each tag and the speaker's histogram for weights, so components pair up.
        """
        own, others = (gmm.estimate(each + self._prior, self._floor) for each in (sums, pool))
        gaps = (own.means - others.means) ** 2
        each = (own.variances + gaps) / others.variances + (others.variances + gaps) / own.variances - 2
        divergences: Floats = 0.5 * each.sum(axis=-1) @ sums[:, 0] / sums[:, 0].sum()
        return divergences

    def cohort_models(self, speakers: Sequence[Material], passes: int, relevance: float) -> Gmm:
        """EM on each speaker's cohort, then MAP to their enrolment."""
        return self._train(speakers, np.arange(self.size)[None], passes, relevance)

    def top_bottom_models(self, speakers: Sequence[Material], histogram: Floats, passes: int, relevance: float) -> Gmm:
        """The same for the histogram's commoner half of the tags and for its rarer half apart, joined 7:3."""
        halves = np.argsort(-histogram, kind="stable").reshape(2, -1)
        model = self._train(speakers, halves, passes, relevance)
        shares = np.repeat(np.array([TOP_SHARE, 1 - TOP_SHARE], np.float32), self.size // 2)
        return model._replace(weights=model.weights * shares)

    def _train(self, speakers: Sequence[Material], classes: Ints, passes: int, relevance: float) -> Gmm:
        """A mixture for each speaker and each row of tags in `classes`, with a component a tag, side by side."""
        members = (classes[:, :, None] == np.arange(self.size)).any(axis=1)
        problems = [
            (speaker, tags, member) for speaker in speakers for tags, member in zip(classes, members, strict=True)
        ]
        step, models = max(1, BATCH_ROWS // len(speakers[0].cohort.tags)), []
        for first in range(0, len(problems), step):
            batch = problems[first : first + step]
            prior = np.stack([self._prior[tags] for _, tags, _ in batch])
            start = np.stack([speaker.cohort_sums[tags] for speaker, tags, _ in batch]) + prior
            cohort = _padded([speaker.cohort.moments[member[speaker.cohort.tags]] for speaker, _, member in batch])
            own = _padded([speaker.enrolment.moments[member[speaker.enrolment.tags]] for speaker, _, member in batch])
            model = gmm.em(gmm.estimate(start, self._floor), cohort, passes, self._floor, prior)
            models.append(gmm.adapt(model, own, relevance))
        parts = (np.concatenate(arrays) for arrays in zip(*models, strict=True))
        return Gmm(*(part.reshape(len(speakers), self.size, *part.shape[2:]) for part in parts))


def _padded(tables: Sequence[Floats]) -> Floats:
    stacked = np.zeros((len(tables), max(map(len, tables)), tables[0].shape[1]), np.float32)
    for rows, table in zip(stacked, tables, strict=True):
        rows[: len(table)] = table
    return stacked
