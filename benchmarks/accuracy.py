"""What each part of the default pipeline is worth, on the background speakers that training holds out.

python benchmarks/accuracy.py [--shared FOLDER]

Prints the equal error rate of single comparisons, in percent, for tests as recorded, by telephone and in a room.
"""

import numpy as np
from common import head, row, with_shared

from whovox.models import calibration, metrics
from whovox.runners import corpus, material
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.runners.rehearsal import Rehearsal


def assemble(*settings):
    return Assembly(Pipeline.load("default", ["identify.shortlist=0", *settings]))


def report(name, trials, scores):
    kinds = (trials.counted & (trials.channels == channel) for channel in np.unique(trials.channels))
    rates = [metrics.eer(metrics.tally(scores[rows], trials.comparisons.same[rows])) for rows in kinds]
    row(name, *(f"{100 * rate:.1f}" for rate in rates))


def main():
    folder = with_shared(__doc__).parse_args().shared / "speech" / "background"
    rehearsal = Rehearsal(assemble(), material.hold_out(corpus.by_speaker(folder))[1])
    head("scores", "as recorded", "telephone", "room")
    plain = rehearsal.run(assemble("identify.encoder=false", "identify.cohort=0", "adapt.use=none"))
    report("EMD on cepstra", plain, plain.comparisons.parts[:, 0])
    raw = rehearsal.run(assemble("identify.cohort=0", "adapt.cohort=0"))
    trials = rehearsal.run(assemble())
    parts, known, *_ = trials.comparisons
    windows = rehearsal.run(assemble("identify.window_s=1", "identify.cohort=0", "adapt.use=none"))
    report("EMD on the encoder's embeddings, up to four windows a side", windows, windows.comparisons.parts[:, 0])
    report("the same, one window a side", raw, raw.comparisons.parts[:, 0])
    report("the same, normalised against the cohort", trials, parts[:, 0])
    report("TDBU-TTH's cosine", raw, raw.comparisons.parts[:, 1])
    report("the same, normalised against the cohort", trials, parts[:, 1])
    fitted = calibration.fit(trials.for_fitting(), rehearsal.speakers)
    report("both, fused", trials, fitted.fused(parts, known))
    report("and calibrated", trials, fitted.scores(parts, known))


if __name__ == "__main__":
    main()
