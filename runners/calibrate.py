"""Fits the calibrated decider to recordings of known speakers, for this user or for a background model."""

import shutil
from copy import copy
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from whovox.models import calibration
from whovox.models.arrays import Arrays, Floats, Ints
from whovox.models.background import calibration_path, save_arrays
from whovox.models.calibration import Calibration, threshold_for
from whovox.models.copies import narrowed_cohort
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.home import write_private
from whovox.runners import material
from whovox.runners.assembly import Assembly
from whovox.runners.material import Corpus
from whovox.runners.pipeline import Pipeline
from whovox.runners.progress import track
from whovox.runners.rehearsal import Rehearsal, Trials
from whovox.stages.decide import Calibrated
from whovox.stages.ranking import Ranker

COHORT_FROM = 120  # speakers; fewer are all needed for trials, and make a worse cohort than the bundled one
MOST_COHORT, COHORT_S = 1000, 12
LEAST_SPEAKERS, LEAST_FROM_NOTHING = 2, 5


class Rates(msgspec.Struct):
    strangers_named: float
    members_missed: float


class Outcome(msgspec.Struct):
    speakers: int  # in the trials
    cohort: int  # speakers in the new one; 0 if the bundled one stays
    before: Rates | None  # None for a model that could not decide at all
    after: Rates
    saved: str


def calibrate(pipeline: Pipeline, corpus: Corpus, out: Path | None = None) -> Outcome:
    """Keep the result in the user's home, or put it in the background folder `out` and leave its cohort alone."""
    if not isinstance(config := pipeline.filled("decide").config, Calibrated.Config):
        raise UsageError(f"{pipeline.filled('decide')} takes no calibration: add --set decide.use=calibrated")
    if not issubclass(pipeline.filled("identify").stage, Ranker):
        raise UsageError(f"{pipeline.filled('identify')} cannot be calibrated: it is not a Ranker")
    before, after = (Assembly(pipeline.changed({"identify.shortlist": 0})) for _ in range(2))
    background, quantizer = after.context.background, after.probe()["decide"].format.quantizer
    background.own = None
    others, tried = material.hold_out(corpus) if len(corpus) >= COHORT_FROM else ({}, corpus)
    scales = [scorer.scale for scorer in after.scorers]
    prior = None if out else background.calibration(scales, quantizer)

    rehearsal = Rehearsal(after, tried)
    if rehearsal.speakers < (least := LEAST_SPEAKERS if prior else LEAST_FROM_NOTHING):
        raise WhovoxError(f"calibrating needs {least} speakers with 6 s of speech each, and found {rehearsal.speakers}")
    cohorts, size = _cohorts(after, others) if others and not out else ({}, 0)
    background.cohorts |= cohorts
    new = rehearsal.run(after)
    fitted = calibration.fit(new.for_fitting(), rehearsal.speakers, None if cohorts else prior)

    current, own = before.context.background.calibration(scales, quantizer), before.context.background.own
    assert own is not None
    rates = None
    if current or not after.scorers[0].needs_calibration:
        same_cohort = not cohorts and not any((own / f"{scale}.npz").exists() for scale in scales)
        rates = _rates(new if same_cohort else rehearsal.run(before), current, config)

    for view in (view for scorer in after.scorers for view in scorer.views if not out):
        if view.scale in cohorts:
            save_arrays(own / f"{view.scale}.npz", cohorts[view.scale])
        else:
            (own / f"{view.scale}.npz").unlink(missing_ok=True)
    path = calibration_path(out / background.front_end if out else own, scales, quantizer)
    with write_private(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(fitted)) + b"\n")
    return Outcome(rehearsal.speakers, size, rates, _rates(new, fitted, config), str(path))


def forget(pipeline: Pipeline) -> bool:
    """Remove the user's calibrations and cohorts for this pipeline's background model. True if there were any."""
    own = Assembly(pipeline).context.background.own
    if own is None or not own.exists():
        return False
    shutil.rmtree(own)
    return True


def _cohorts(assembly: Assembly, corpus: Corpus) -> tuple[dict[str, Arrays], int]:
    """Each scorer's models of these speakers, by its scale, and how many speakers that is."""
    names = track(list(islice(corpus, MOST_COHORT)), "Reading the cohort")
    cohort = [
        speech for name in names if (speech := material.opening_words(assembly, corpus[name], COHORT_S)).seconds > 2
    ]
    cohorts = {}
    for view in (view for scorer in assembly.scorers for view in scorer.views if scorer.config.cohort):
        heard = map(copy, track(cohort, "Modelling the cohort"))
        cohorts[view.scale] = view.modelled_cohort(narrowed_cohort(heard) if view.limited else heard)
    return cohorts, len(cohort) * bool(cohorts)


def _rates(trials: Trials, fitted: Calibration | None, config: Calibrated.Config) -> Rates:
    parts, known, likeness, _ = trials.comparisons
    scores: Floats = fitted.scores(parts, known) if fitted else parts[:, -1]

    def threshold(rows: Ints) -> float:
        if fitted is None:
            return config.uncalibrated
        lift = fitted.crowding(scores[rows], known[rows], likeness[rows], len(rows))
        return threshold_for(config.strangers, len(rows)) + lift

    named, missed = [], []
    for own, others in trials.galleries():
        named.append(scores[others].max() >= threshold(others))
        missed += [scores[at] < max(threshold(np.append(others, at)), scores[others].max()) for at in own]
    return Rates(float(np.mean(named)), float(np.mean(missed)))
