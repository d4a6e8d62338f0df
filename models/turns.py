"""Where the voice changes, from the speaker encoder's steps.

Steps are scaled to unit length. A run of them is worth |sum|² / length, which is what its mean explains of their
energy, and a cut is made only if it adds more than PENALTY to the worth of the whole.
"""

import numpy as np

from whovox.models.arrays import Floats, Ints
from whovox.models.encoder import SIZE, STRIDE, Encoder
from whovox.models.normalise import unit
from whovox.models.speech import Speech

PENALTY = 10.5  # chosen on background speakers that the encoder has not heard
SHORTEST = 25  # steps in a turn: a second of speech
GRID = 2  # steps between the places where a cut may fall

# Following live is quicker to believe in a change, since a false one costs only an early ranking.
LIVE_PENALTY, LIVE_SHORTEST = 7.0, 15
MEMORY = 150  # steps in which it looks for one
CONTEXT = 32  # frames heard again before new ones, so that the encoder does not start cold


def cuts(speech: Speech, encoder: Encoder) -> list[int]:
    """The frames at which a segment's second and later turns begin."""
    if speech.mask.sum() < 2 * SHORTEST * STRIDE:
        return []
    steps = (speech.narrowed if speech.narrowband else speech).steps(encoder)
    return [int(steps.frames[step]) for step in changes(steps.vectors)]


def changes(steps: Floats) -> list[int]:
    """The steps at which the second and later turns begin: the best partition, by dynamic programming."""
    if len(steps) < 2 * SHORTEST:
        return []
    places = np.append(np.arange(0, len(steps) - GRID + 1, GRID), len(steps))
    sums = _running_sums(steps)[places]
    products = sums @ sums.T
    energies = np.diag(products)
    lengths = places[:, None] - places
    worth = (energies[:, None] + energies - 2 * products) / np.maximum(lengths, 1) - PENALTY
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

    def hears_change(self, speech: Speech, encoder: Encoder) -> bool:
        """Given the segment so far. Only its new frames go through the encoder."""
        heard, self._heard = max(self._heard, len(speech.mask) - MEMORY * STRIDE), len(speech.mask)
        if not speech.mask[heard:].any():
            return False
        first = max(0, heard - CONTEXT)
        steps = speech[first:].steps(encoder)
        fresh = first + steps.frames >= heard
        self._vectors = np.concatenate([self._vectors, steps.vectors[fresh]])[-MEMORY:]
        self._frames = np.concatenate([self._frames, first + steps.frames[fresh]])[-MEMORY:]
        if change := _best_change(self._vectors):
            self._vectors, self._frames = self._vectors[change:], self._frames[change:]
            self.start = int(self._frames[0])
        return bool(change)


def _best_change(steps: Floats) -> int | None:
    """The best single cut, if it is worth LIVE_PENALTY."""
    before = np.arange(SHORTEST, len(steps) - LIVE_SHORTEST + 1)
    if not len(before):
        return None
    sums = _running_sums(steps)
    surprise = sums[before] - np.outer(before / len(steps), sums[-1])
    gains = np.einsum("ij,ij->i", surprise, surprise) * len(steps) / (before * (len(steps) - before))
    return int(before[gains.argmax()]) if gains.max() > LIVE_PENALTY else None


def _running_sums(steps: Floats) -> Floats:
    sums = np.zeros((len(steps) + 1, steps.shape[1]))
    np.cumsum(unit(steps), axis=0, out=sums[1:])
    return sums
