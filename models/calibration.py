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
CROWDING_SLOPE, MOST_CROWDING = 13.0, 3.0  # in strangers' scores, for each unit of likeness and in all
CROWDING_FROM, LIKENESS_SPREAD = 0.03, 0.11  # what likeness comes to by chance, and how that grows with the gallery
ALONE = 0.7  # about what an ordinary microphone adds, which a gallery of one has no way to see
ROOMS_DIFFER = 0.7  # either way from the usual shared room, which the score has allowed for
IN_A_ROOM = 0.3  # the reverberance beyond which it tells more of the words than of the room
SHARED_NOISE = 0.6  # what noise on both sides counts for beside a room, whose echoes it may be hiding
SHARED, DIFFERING = 4, 5  # columns of the `circumstances`
STEADYING = 20.0  # trials' worth of belief that circumstances make no difference

Pair = tuple[float, float]  # of the test and of the enrolment


def circumstances(
    speech_s: float, enrolled_s: float, narrowband: bool, reverberance: Pair = (0.0, 0.0), noisiness: Pair = (0.0, 0.0)
) -> list[float]:
    """What a comparison's scores are expected to depend on, beside who is speaking.

    A room on both sides makes strangers score higher, and a room or noise on one side makes everyone score lower.
    """
    shortness = min(max(speech_s, 0.5), 20) ** -0.5 - 0.5, min(max(enrolled_s, 2), 40) ** -0.5 - 0.25
    (drier, wetter), (quieter, noisier) = sorted(min(each / IN_A_ROOM, 1) for each in reverberance), sorted(noisiness)
    shared, differing = max(drier, SHARED_NOISE * quieter), max(wetter - drier, noisier - quieter)
    return [1.0, *shortness, narrowband, shared, differing]


def threshold_for(strangers: float, gallery_size: int) -> float:
    """The score that this share of strangers reach with at least one of the gallery's speakers."""
    return -NormalDist().inv_cdf(float(-np.expm1(np.log1p(-strangers) / max(gallery_size, 1))))


class Comparisons(NamedTuple):
    """A row for each test and enrolment that were compared."""

    parts: Floats  # each scorer's output
    known: Floats  # the `circumstances`
    likeness: Floats  # of the two settings; NaN if the pipeline cannot tell
    same: Mask


class Calibration(msgspec.Struct, frozen=True):
    """The weights fuse the scorers, which a change of room upsets unequally. The rest multiply the `circumstances`."""

    weights: list[float]
    room_weights: list[float]
    tail_start: list[float]
    tail_excess: list[float]
    slope: list[float]
    offset: list[float]
    usual_likeness: list[float]

    def scores(self, parts: Floats, known: Floats) -> Floats:
        excess = np.maximum(known @ self.tail_excess, self.tail_excess[0] / 3)
        scores: Floats = TAIL_START + (self.fused(parts, known) - known @ self.tail_start) / excess * TAIL_EXCESS
        return scores

    def fused(self, parts: Floats, known: Floats) -> Floats:
        fused: Floats = _by_room(parts, known) @ (self.weights + self.room_weights)
        return fused

    def crowding(self, scores: Floats, known: Floats, likeness: Floats, gallery_size: int) -> float:
        """What to add to the threshold when the test shares its setting with the speakers who come after the best.

        At most one of them is speaking, so that is a room or a microphone, and it lifts a stranger's score as well.
        """
        if not len(scores) or np.isnan(likeness).any():
            return 0.0
        in_a_room = float(known[scores.argmax(), SHARED])
        if gallery_size == 1:
            return ALONE * (1 - in_a_room)
        if not len(runners_up := np.argsort(-scores, kind="stable")[1:4]):
            return 0.0
        by_chance = NormalDist().inv_cdf(1 - (len(runners_up) + 1) / 2 / gallery_size) * LIKENESS_SPREAD
        unusual = (likeness - known @ self.usual_likeness)[runners_up].mean() - by_chance - CROWDING_FROM
        most = in_a_room * ROOMS_DIFFER + (1 - in_a_room) * MOST_CROWDING
        return float(np.clip(CROWDING_SLOPE * unusual, -in_a_room * ROOMS_DIFFER, most))

    def probabilities(self, scores: Floats, known: Floats, gallery_size: int) -> Floats:
        """That each candidate is the speaker, if beforehand a stranger was as likely as all the gallery together."""
        slopes = np.maximum(known @ self.slope, self.slope[0] / 3)
        log_odds = np.append(scores * slopes + known @ self.offset - np.log(gallery_size), 0)
        probabilities: Floats = np.exp(log_odds - np.logaddexp.reduce(log_odds))[:-1]
        return probabilities


def _by_room(parts: Floats, known: Floats) -> Floats:
    """The scorers' outputs twice over: as far as the sides are alike, and as far as only one has a room or noise."""
    return np.hstack([parts * (1 - known[:, [DIFFERING]]), parts * known[:, [DIFFERING]]])


def fit(trials: Comparisons, speakers: int, prior: Calibration | None = None) -> Calibration:
    """With few speakers it stays near `prior`: a handful can show that strangers score high, but not that none does."""
    slow, quick = speakers / (speakers + 40), speakers / (speakers + 2)

    def blend(name: str, fitted: Floats, share: float) -> Floats:
        return fitted if prior is None else share * fitted + (1 - share) * np.array(getattr(prior, name))

    spread = np.maximum(trials.parts.std(axis=0), 1e-9)
    standard = _by_room((trials.parts - trials.parts.mean(axis=0)) / spread, trials.known)
    weights = _logistic(np.hstack([standard, trials.known]), trials.same)[: standard.shape[1]].reshape(2, -1)
    weights = np.maximum(weights, 1e-3) / spread
    dry, wet = weights / weights.sum(axis=1, keepdims=True)
    dry, wet = blend("weights", dry, slow), blend("room_weights", wet, slow)

    known, fused = trials.known[~trials.same], (_by_room(trials.parts, trials.known) @ [*dry, *wet])[~trials.same]
    start = _quantile_line(known, fused, 1 - TAIL)
    tail = fused >= min(np.quantile(fused - known @ start, 1 - TAIL), 0) + known @ start
    excess = _least_squares(known[tail], np.abs(fused - known @ start)[tail] + 1e-6, np.ones(tail.sum()))
    higher = prior is not None and (known @ (start - prior.tail_start)).mean() > 0
    start, excess = blend("tail_start", start, quick if higher else slow), blend("tail_excess", excess, slow)

    usual = _least_squares(known, np.nan_to_num(trials.likeness[~trials.same]), np.ones(len(known)))
    usual = blend("usual_likeness", usual, quick if higher else slow)

    placed = Calibration(dry.tolist(), wet.tolist(), start.tolist(), excess.tolist(), [], [], usual.tolist())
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
