"""A pipeline's answers to a protocol, and the figures that sum them up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whovox.models import metrics
from whovox.models.arrays import Floats, Ints, Mask
from whovox.runners.evaluation.protocol import Protocol
from whovox.runners.evaluation.trying import Answer
from whovox.runners.pipeline import Pipeline

RESAMPLES = 1000
FOLDS = 5
PRIOR = 0.01


class Estimate(NamedTuple):
    """A figure with its 95% interval. Rates are shares, from 0 to 1."""

    value: float
    low: float
    high: float


class Confusion(NamedTuple):
    speaker: str
    taken_for: str
    first: int  # trials in which the other came first although the speaker was a member
    named: int  # trials in which the other's name was given
    trials: int  # all of the speaker's


class Columns(NamedTuple):
    """The trials in order of score."""

    scores: Floats
    members: Mask
    named: Mask
    named_right: Mask
    best_right: Mask
    has_rivals: Mask
    speakers: Ints


@dataclass(frozen=True)
class Result:
    pipeline: Pipeline
    protocol: Protocol = field(repr=False)
    answers: Sequence[Answer] = field(repr=False)  # one for each trial
    not_enrolled: Sequence[str]
    scored_once: bool
    enrol_s: float  # wall time
    test_s: float

    def only(self, condition: str) -> "Result":
        kept = [at for at, trial in enumerate(self.protocol.trials) if trial.condition == condition]
        if not kept:
            raise KeyError(condition)
        protocol = self.protocol._replace(trials=[self.protocol.trials[at] for at in kept])
        return replace(self, protocol=protocol, answers=[self.answers[at] for at in kept])

    def values(self, prior: float = PRIOR) -> dict[str, float]:
        """Every figure, without the cost of intervals. `prior` is the share of members that minDCF assumes."""
        return self._measure(1.0, prior)

    def metrics(self, seed: int = 0, prior: float = PRIOR) -> dict[str, Estimate]:
        resampled = self._resampled(seed, prior)
        return {name: Estimate(value, *metrics.interval(resampled[name])) for name, value in self.values(prior).items()}

    def minus(self, other: "Result", seed: int = 0, prior: float = PRIOR) -> dict[str, Estimate]:
        """The differences from another pipeline on the same protocol, with both resampled alike."""
        ours, theirs, base = self._resampled(seed, prior), other._resampled(seed, prior), other.values(prior)
        return {
            name: Estimate(value - base[name], *metrics.interval(ours[name] - theirs[name]))
            for name, value in self.values(prior).items()
        }

    def confusions(self, count: int = 10) -> list[Confusion]:
        """The pairs of speakers with the most mistakes."""
        trials, voice = self.protocol.trials, self.protocol.speakers.get
        wrong = [(t, a) for t, a in zip(trials, self.answers, strict=True) if a.best != t.target]
        first = Counter((t.speaker, voice(a.best, a.best)) for t, a in wrong if t.target and a.best)
        named = Counter((t.speaker, voice(a.named, a.named)) for t, a in wrong if a.named)
        totals = Counter(trial.speaker for trial in trials)
        worst = (first + named).most_common(count)
        return [Confusion(*pair, first[pair], named[pair], totals[pair[0]]) for pair, _ in worst]

    @cached_property
    def columns(self) -> Columns:
        numbers = {name: at for at, name in enumerate(sorted({trial.speaker for trial in self.protocol.trials}))}
        rows = sorted(
            (
                answer.score,
                trial.target is not None,
                answer.named is not None,
                answer.named == trial.target,
                answer.best == trial.target,
                len(trial.candidates or trial.gallery) > 1,
                numbers[trial.speaker],
            )
            for trial, answer in zip(self.protocol.trials, self.answers, strict=True)
        )
        return Columns(*map(np.array, zip(*rows, strict=True)))

    @cached_property
    def _llrs(self) -> tuple[Floats, Ints]:
        """In order, with where each came from."""
        llrs = metrics.held_out_llrs(self.columns.scores, self.columns.members, self.columns.speakers % FOLDS)
        order = np.argsort(llrs)
        return llrs[order], order

    def _measure(self, weights: Floats | float, prior: float) -> dict[str, float]:
        trials, (llrs, order) = self.columns, self._llrs
        tally = metrics.tally(trials.scores, trials.members, weights)
        calibrated = metrics.tally(llrs, trials.members[order], np.broadcast_to(weights, order.shape)[order])
        return {
            **metrics.decisions(trials.members, trials.named, trials.named_right, weights)._asdict(),
            "members_missed": metrics.share(~trials.named_right, trials.members, weights),
            "strangers_named": metrics.share(trials.named, ~trials.members, weights),
            "top1_error": metrics.share(~trials.best_right, trials.members & trials.has_rivals, weights),
            "eer": metrics.eer(tally),
            "min_dcf": metrics.min_dcf(tally, prior),
            "cllr": metrics.cllr(calibrated),
            "min_cllr": metrics.min_cllr(tally),
        }

    @cached_property
    def _bootstraps(self) -> dict[tuple[int, float], dict[str, Floats]]:
        return {}

    def _resampled(self, seed: int, prior: float) -> dict[str, Floats]:
        if (seed, prior) not in self._bootstraps:
            speakers = self.columns.speakers
            rows = [self._measure(weights, prior) for weights in metrics.resamples(speakers, RESAMPLES, seed)]
            spread = 1 if speakers.any() else np.nan  # one speaker says nothing of how speakers vary
            self._bootstraps[seed, prior] = {name: np.array([row[name] for row in rows]) * spread for name in rows[0]}
        return self._bootstraps[seed, prior]
