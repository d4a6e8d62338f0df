"""Where the voice changes, from the speaker encoder's steps.

Steps are scaled to unit length. A run of them is worth |sum|² / length, which is what its mean explains of their
energy, and a cut is made only if it adds more than a penalty to the worth of the whole.
"""

from collections.abc import Sequence

import numpy as np

from whovox.models.arrays import Floats, Ints
from whovox.models.encoder import SIZE, STRIDE, Encoder
from whovox.models.normalise import unit
from whovox.models.speech import Speech

SHORTEST = 25  # steps in a turn: a second of speech
GRID = 2  # steps between the places where a cut may fall
DOUBTFUL = 0.8  # the share of the penalty that a cut must be worth to be considered at all

# Following live is quicker to believe in a change, since a false one costs only an early ranking.
LIVE_DISCOUNT, LIVE_SHORTEST = 0.65, 12
MEMORY = 150  # steps in which it looks for one
CONTEXT = 32  # frames heard again before new ones, so that the encoder does not start cold


def fit_penalty(monologues: Sequence[Speech], encoder: Encoder) -> float:
    """What the best cut is worth in all but a tenth of these. It varies twofold from one encoder to the next."""
    return float(np.percentile([_best_cut(each.steps(encoder).vectors, SHORTEST)[1] for each in monologues], 90))


def cuts(speech: Speech, encoder: Encoder, penalty: float) -> dict[int, bool]:
    """The frames at which the voice seems to change, and whether each change is beyond doubt."""
    if speech.mask.sum() < 2 * SHORTEST * STRIDE:
        return {}
    steps = (speech.narrowed if speech.narrowband else speech).steps(encoder)
    found = changes(steps.vectors, DOUBTFUL * penalty)
    # Twice, since a cut that stands out only beside a doubtful one is doubtful too.
    sure = _worth(steps.vectors, _worth(steps.vectors, found, penalty), penalty)
    return {int(steps.frames[at]): at in sure for at in found}


def _worth(steps: Floats, places: list[int], penalty: float) -> list[int]:
    """Those cuts that add more than the penalty, between their neighbours."""
    bounds = [0, *places, len(steps)]
    spans = zip(bounds, places, bounds[2:], strict=False)
    return [at for start, at, stop in spans if _best_cut(steps[start:stop], SHORTEST)[1] > penalty]


def changes(steps: Floats, penalty: float) -> list[int]:
    """The steps at which the second and later turns begin: the best partition, by dynamic programming."""
    if len(steps) < 2 * SHORTEST:
        return []
    places = np.append(np.arange(0, len(steps) - GRID + 1, GRID), len(steps))
    sums = _running_sums(steps)[places]
    products = sums @ sums.T
    energies = np.diag(products)
    lengths = places[:, None] - places
    worth = (energies[:, None] + energies - 2 * products) / np.maximum(lengths, 1) - penalty
    worth[lengths < SHORTEST] = -np.inf
    best, previous = np.zeros(len(places)), [0]
    for stop in range(1, len(places)):
        totals = best[:stop] + worth[stop, :stop]
        previous.append(int(totals.argmax()))
        best[stop] = totals[previous[-1]]
    starts = [previous[-1]]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    return [int(places[start]) for start in reversed(starts[:-1])]


class Follower:
    """Keeps track of where the current voice began, in a segment that is still growing."""

    def __init__(self) -> None:
        self.start = 0
        self._heard = 0
        self._vectors: Floats = np.empty((0, SIZE), np.float32)
        self._frames: Ints = np.empty(0, int)

    def hears_change(self, speech: Speech, encoder: Encoder, penalty: float) -> bool:
        """Given the segment so far. Only its new frames go through the encoder."""
        heard, self._heard = max(self._heard, len(speech.mask) - MEMORY * STRIDE), len(speech.mask)
        if not speech.mask[heard:].any():
            return False
        first = max(0, heard - CONTEXT)
        steps = speech[first:].steps(encoder)
        fresh = first + steps.frames >= heard
        self._vectors = np.concatenate([self._vectors, steps.vectors[fresh]])[-MEMORY:]
        self._frames = np.concatenate([self._frames, first + steps.frames[fresh]])[-MEMORY:]
        change, gain = _best_cut(self._vectors, LIVE_SHORTEST)
        if changed := gain > LIVE_DISCOUNT * penalty:
            self._vectors, self._frames = self._vectors[change:], self._frames[change:]
            self.start = int(self._frames[0])
        return changed


def _best_cut(steps: Floats, shortest_after: int) -> tuple[int, float]:
    """The best single cut, and what it adds."""
    before = np.arange(SHORTEST, len(steps) - shortest_after + 1)
    if not len(before):
        return 0, 0.0
    sums = _running_sums(steps)
    surprise = sums[before] - np.outer(before / len(steps), sums[-1])
    gains = np.einsum("ij,ij->i", surprise, surprise) * len(steps) / (before * (len(steps) - before))
    return int(before[gains.argmax()]), float(gains.max())


def _running_sums(steps: Floats) -> Floats:
    sums = np.zeros((len(steps) + 1, steps.shape[1]))
    np.cumsum(unit(steps), axis=0, out=sums[1:])
    return sums
