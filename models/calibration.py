"""From the scorers' outputs to a score that means the same everywhere, and to the probability that a name is right.

The score is placed so that the upper tail of strangers' scores is that of a standard normal, however much speech
there is and whatever its band. A threshold then follows from the share of strangers tolerated and the gallery's size.
"""

from statistics import NormalDist
from typing import NamedTuple

import msgspec
import numpy as np

from whovox.models.arrays import Floats, Mask

TAIL = 0.03  # the share of comparisons with strangers that the score is fitted to
TAIL_START = NormalDist().inv_cdf(1 - TAIL)
TAIL_EXCESS = (
    NormalDist().pdf(TAIL_START) / TAIL - TAIL_START
)  # how far a normal's tail lies past its start, on average
CROWDING_FROM, MOST_CROWDING = 1.2, 2.0
SHARED_ROOM = 0.3  # the reverberance on both sides beyond which strangers score no higher
STEADYING = 20.0  # trials' worth of belief that circumstances make no difference


def circumstances(
    speech_s: float, enrolled_s: float, narrowband: bool, reverberance: tuple[float, float] = (0.0, 0.0)
) -> list[float]:
    """What a comparison's scores are expected to depend on, beside who is speaking.

    A room on both sides makes strangers score higher, and a room on one side makes everyone score lower.
    """
    shortness = min(max(speech_s, 0.5), 20) ** -0.5 - 0.5, min(max(enrolled_s, 2), 40) ** -0.5 - 0.25
    drier, wetter = sorted(reverberance)
    return [1.0, *shortness, narrowband, min(drier / SHARED_ROOM, 1), wetter - drier]


def threshold_for(strangers: float, gallery_size: int) -> float:
    """The score that this share of strangers reach with at least one of the gallery's speakers."""
    return -NormalDist().inv_cdf(float(-np.expm1(np.log1p(-strangers) / max(gallery_size, 1))))


def crowding(scores: Floats, gallery_size: int) -> float:
    """What to add to the threshold when even the last of the best four speakers scores far above chance.

    That happens when the test and the gallery share a microphone unlike any in the cohort, which lifts strangers too.
    """
    if len(best := np.sort(scores)[-4:]) < 2:
        return 0.0
    by_chance = NormalDist().inv_cdf(1 - (len(best) - 1) / gallery_size)
    return float(np.clip(best[0] - by_chance - CROWDING_FROM, 0, MOST_CROWDING))


class Comparisons(NamedTuple):
    """A row for each test and enrolment that were compared."""

    parts: Floats  # each scorer's output
    known: Floats  # the `circumstances`
    same: Mask


class Calibration(msgspec.Struct, frozen=True):
    """`weights` fuse the scorers. The other fields are coefficients of the `circumstances`."""

    weights: list[float]
    tail_start: list[float]
    tail_excess: list[float]
    slope: list[float]
    offset: list[float]

    def scores(self, parts: Floats, known: Floats) -> Floats:
        excess = np.maximum(known @ self.tail_excess, self.tail_excess[0] / 3)
        scores: Floats = TAIL_START + (parts @ self.weights - known @ self.tail_start) / excess * TAIL_EXCESS
        return scores

    def probabilities(self, scores: Floats, known: Floats, gallery_size: int) -> Floats:
        """That each candidate is the speaker, if beforehand a stranger was as likely as all the gallery together."""
        slopes = np.maximum(known @ self.slope, self.slope[0] / 3)
        log_odds = np.append(scores * slopes + known @ self.offset - np.log(gallery_size), 0)
        probabilities: Floats = np.exp(log_odds - np.logaddexp.reduce(log_odds))[:-1]
        return probabilities


def fit(trials: Comparisons, speakers: int, prior: Calibration | None = None) -> Calibration:
    """With few speakers it stays near `prior`: a handful can show that strangers score high, but not that none does."""
    slow, quick = speakers / (speakers + 40), speakers / (speakers + 2)

    def blend(name: str, fitted: Floats, share: float) -> Floats:
        return fitted if prior is None else share * fitted + (1 - share) * np.array(getattr(prior, name))

    spread = np.maximum(trials.parts.std(axis=0), 1e-9)
    standard = (trials.parts - trials.parts.mean(axis=0)) / spread
    weights = np.maximum(_logistic(np.hstack([trials.known, standard]), trials.same)[-len(spread) :], 1e-3) / spread
    weights = blend("weights", weights / weights.sum(), slow)

    known, fused = trials.known[~trials.same], trials.parts[~trials.same] @ weights
    start = _quantile_line(known, fused, 1 - TAIL)
    tail = fused >= min(np.quantile(fused - known @ start, 1 - TAIL), 0) + known @ start
    excess = _least_squares(known[tail], np.abs(fused - known @ start)[tail] + 1e-6, np.ones(tail.sum()))
    higher = prior is not None and (known @ (start - prior.tail_start)).mean() > 0
    start, excess = blend("tail_start", start, quick if higher else slow), blend("tail_excess", excess, slow)

    placed = Calibration(weights.tolist(), start.tolist(), excess.tolist(), [], [])
    scores = placed.scores(trials.parts, trials.known)[:, None]
    slope, offset = np.split(_logistic(np.hstack([trials.known * scores, trials.known]), trials.same), 2)
    offset[0] -= np.log(trials.same.sum() / (~trials.same).sum())  # from odds in these trials to a likelihood ratio
    slope, offset = blend("slope", slope, slow), blend("offset", offset, slow)
    return msgspec.structs.replace(placed, slope=slope.tolist(), offset=offset.tolist())


def _least_squares(known: Floats, values: Floats, weights: Floats) -> Floats:
    ridge = np.diag([0, *[STEADYING * 0.03 * weights.mean()] * (known.shape[1] - 1)])
    solution: Floats = np.linalg.solve((known.T * weights) @ known + ridge, (known.T * weights) @ values)
    return solution


def _quantile_line(known: Floats, values: Floats, share: float) -> Floats:
    """Quantile regression, by reweighted least squares."""
    line: Floats = np.zeros(known.shape[1])
    line[0] = np.quantile(values, share)
    for _ in range(50):
        residuals = values - known @ line
        pull = np.where(residuals > 0, share, 1 - share) / np.maximum(np.abs(residuals), 0.01 * values.std() + 1e-12)
        line = _least_squares(known, values, pull)
    return line


def _logistic(inputs: Floats, labels: Mask) -> Floats:
    """Newton's method, with a slight ridge that keeps the weights finite when the two sides do not overlap."""
    weights: Floats = np.zeros(inputs.shape[1])
    ridge = 0.1 * np.eye(len(weights))
    for _ in range(25):
        chances = np.exp(-np.logaddexp(0, -inputs @ weights))
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + ridge
        weights = weights + np.linalg.solve(curvature, inputs.T @ (labels - chances) - ridge @ weights)
    return weights
