"""Measures of identification and detection. Each takes a weight for each trial, which is all that a bootstrap needs.

`members` marks the trials that should be accepted. A score of minus infinity is a trial that was never scored.
A measure that the trials cannot give, such as an EER with no strangers, is NaN.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit

from whovox.models.arrays import Floats, Ints, Mask

Weights = Floats | float


class Decisions(NamedTuple):
    """Shares of all trials, members' and strangers' together, so they add up to 1."""

    icr: float  # a member named rightly, or a stranger rejected
    far: float  # a stranger named
    frr: float  # a member rejected
    rer: float  # a member named as someone else


class Tally(NamedTuple):
    """The share of members and of strangers at each distinct score, lowest first."""

    scores: Floats
    members: Floats
    strangers: Floats


def share(hits: Mask, among: Mask, weights: Weights = 1.0) -> float:
    total = float(np.sum(among * weights))
    return float(np.sum((hits & among) * weights)) / total if total else np.nan


def decisions(members: Mask, named: Mask, right: Mask, weights: Weights = 1.0) -> Decisions:
    """`named` marks the trials that were given a name, and `right` those whose name is the speaker's."""
    kinds = np.where(members, named & right, ~named), ~members & named, members & ~named, members & named & ~right
    return Decisions(*(share(kind, np.ones_like(members), weights) for kind in kinds))


def tally(scores: Floats, members: Mask, weights: Weights = 1.0) -> Tally:
    order = np.argsort(scores, kind="stable")  # linear in time on scores that are sorted already
    ordered = scores[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sums = [np.add.reduceat((side * weights)[order], starts) for side in (members, ~members)]
    used = sums[0] + sums[1] > 0
    with np.errstate(invalid="ignore"):
        return Tally(ordered[starts][used], *(side[used] / side.sum() for side in sums))


def det(tally: Tally) -> tuple[Floats, Floats]:
    """The miss and false alarm rates at every threshold, from accepting all to accepting none."""
    return np.append(0, np.cumsum(tally.members)), np.append(np.cumsum(tally.strangers[::-1])[::-1], 0)


def eer(tally: Tally) -> float:
    """Where the rates are equal, on the straight line between the two nearest thresholds."""
    misses, alarms = det(tally)
    return np.nan if np.isnan(misses + alarms).any() else float(np.interp(0, misses - alarms, misses))


def min_dcf(tally: Tally, prior: float = 0.01) -> float:
    """The least of p P_miss + (1 - p) P_fa over all thresholds, divided by min(p, 1 - p), the cost of not listening."""
    misses, alarms = det(tally)
    return float(np.min(prior * misses + (1 - prior) * alarms)) / min(prior, 1 - prior)


def cllr(tally: Tally) -> float:
    """In bits, of scores that are natural log likelihood ratios s.

    Half the sum of the members' mean log2(1 + e^-s) and the strangers' mean log2(1 + e^s).
    """
    sides = (tally.members, -tally.scores), (tally.strangers, tally.scores)
    with np.errstate(invalid="ignore"):
        return float(sum(side[side != 0] @ np.logaddexp(0, s[side != 0]) for side, s in sides) / np.log(4))


def min_cllr(tally: Tally) -> float:
    """Cllr after the best rising map from scores to likelihood ratios, found by pooling adjacent violators."""
    if np.isnan(both := tally.members + tally.strangers).any():
        return np.nan
    posterior = isotonic_regression(tally.members / both, weights=both).x.clip(0, 1)
    with np.errstate(divide="ignore"):
        return cllr(tally._replace(scores=np.log(posterior) - np.log1p(-posterior)))


def held_out_llrs(scores: Floats, members: Mask, folds: Ints) -> Floats:
    """Each fold's scores as log likelihood ratios, by logistic regression on the other folds; 0 if unscored."""
    llrs, scored = np.zeros(len(scores)), np.isfinite(scores)
    for fold in np.unique(folds):
        seen, unseen = scored & (folds != fold), scored & (folds == fold)
        if members[seen].all() or not members[seen].any():
            return np.full(len(scores), np.nan)
        centre, spread = scores[seen].mean(), scores[seen].std() or 1.0
        slope, offset = _logistic((scores[seen] - centre) / spread, members[seen])
        llrs[unseen] = slope * (scores[unseen] - centre) / spread + offset
    return llrs


def _logistic(scores: Floats, members: Mask) -> Floats:
    """Both sides weigh the same. Platt's soft labels keep the slope finite when the sides do not overlap."""
    counts = np.where(members, members.sum(), (~members).sum())
    labels = np.where(members, counts + 1, 1) / (counts + 2)
    inputs = np.stack([scores, np.ones(len(scores))])

    def loss(line: Floats) -> tuple[float, Floats]:
        llrs = line @ inputs
        return np.sum((np.logaddexp(0, llrs) - labels * llrs) / counts), inputs @ ((expit(llrs) - labels) / counts)

    return np.asarray(minimize(loss, np.zeros(2), jac=True).x)


def resamples(groups: Ints, count: int, seed: int) -> Iterator[Floats]:
    """The trials' weights in each of `count` bootstrap samples of the groups, which are numbered from 0."""
    random, size = np.random.default_rng(seed), int(groups.max()) + 1
    for _ in range(count):
        yield np.bincount(random.integers(size, size=size), minlength=size).astype(float)[groups]


def interval(values: Floats) -> tuple[float, float]:
    """The middle 95% of a measure's bootstrap values, among the samples in which it exists."""
    if np.isnan(values).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)
