"""The exact EMD search beside a loop over POT, on real 25-value vectors: `python benchmarks/speed.py --only search`.

400 speakers are enrolled on 30 s each, with 64 centroids. Tests come from what follows in their recordings.
"""

from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import ot
from common import longest_recordings, timed
from papers import heard

from whovox.models import transport
from whovox.models.arrays import Floats
from whovox.models.codebooks import lbg
from whovox.models.emd import Index
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.runners.progress import track

LENGTHS = (200, 500, 1200)
TOP = 4
TESTS = 8  # for each length


def pot_loop(centroids: Floats, counts: Floats, frames: Floats) -> Floats:
    """The fastest plain loop that we found: BLAS distances, and a free extra point for the difference in mass."""
    frames, ones, distances = frames.astype(np.float64), np.ones(len(frames)), []
    for points, supply in zip(centroids, counts, strict=True):
        costs, demand = ot.dist(points, frames, metric="euclidean"), ones
        if supply.sum() < len(frames):
            costs, supply, demand = costs.T, demand, supply
        costs = np.hstack([costs, np.zeros((len(costs), 1))])
        work = ot.emd2(supply, np.append(demand, supply.sum() - demand.sum()), costs, numItermax=10**8)
        distances.append(work / demand.sum())
    return np.array(distances)


def measure(index: Index, frames: Floats) -> tuple[float, ...]:
    """Milliseconds for POT, every distance, the top few and their distance pass; and the largest relative error."""
    expected, pot_ms = timed(pot_loop, index.centroids.astype(np.float64), index.counts, frames)
    distances, every_ms = timed(index.distances, frames)
    best, top_ms = timed(index.search, frames, TOP)
    with patch.object(transport, "lower_bounds", wraps=transport.lower_bounds) as spy:
        index.search(frames, TOP)
    _, pass_ms = timed(transport.lower_bounds, *spy.call_args.args)
    speakers, nearest = map(list, zip(*best, strict=True))
    ratios = [distances / expected, nearest / expected[speakers], nearest / np.sort(expected)[:TOP]]
    return pot_ms, every_ms, top_ms, pass_ms, np.abs(np.concatenate(ratios) - 1).max()


def compare(speech: Path) -> Iterator[tuple[int, Floats, float]]:
    """For each test length, the mean of the times that `measure` gives, and the largest error."""
    assembly = Assembly(Pipeline.load("paper-emd"))
    clips = list(longest_recordings(speech, 400).values())
    books = [lbg(heard(assembly, clip._replace(end=30)).vectors(), 64) for clip in track(clips, "Enrolling")]
    index = Index(*zip(*books, strict=True))
    rests = (heard(assembly, clip._replace(start=30)).vectors() for clip in clips[:: len(clips) // TESTS // 2])
    tests = [frames for frames in rests if len(frames) >= max(LENGTHS)]
    tests = [tests[at] for at in np.linspace(0, len(tests) - 1, TESTS).astype(int)]
    index.search(tests[0], TOP)  # loads the solver
    for length in LENGTHS:
        measured = np.array([measure(index, frames[:length]) for frames in tests])
        yield length, measured[:, :4].mean(axis=0), measured[:, 4].max()
