"""Decoded frames with their speech marks, and the vectors that scorers take from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from whovox.models.arrays import Floats, Mask

FRAME_S = 0.01
WIDE_CEPSTRA = 19  # of the wide front end's 80; higher ones follow pitch rather than the vocal tract

Vectors = Literal["dynamic", "static"]


def deltas(frames: Floats) -> Floats:
    """The sum of k (c[t+k] - c[t-k]) / 10 for k = 1, 2, with the ends repeated, as in HTK."""
    padded = frames[np.clip(np.arange(-2, len(frames) + 2), 0, len(frames) - 1)]
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


@dataclass(frozen=True, eq=False)
class Speech:
    """A turn, or everything that a speaker enrolled. `cuts` are where one recording gives way to the next."""

    frames: Floats
    mask: Mask
    wide: bool  # the columns are c0..c79 of the wide front end, rather than ETSI's c1..cN, c0, logE
    cuts: tuple[int, ...] = ()

    @staticmethod
    def join(recordings: Sequence["Speech"]) -> "Speech":
        cuts = np.cumsum([len(each.frames) for each in recordings])[:-1]
        frames = np.concatenate([each.frames for each in recordings])
        mask = np.concatenate([each.mask for each in recordings])
        return Speech(frames, mask, recordings[0].wide, tuple(cuts.tolist()))

    def __getitem__(self, rows: slice) -> "Speech":
        return replace(self, frames=self.frames[rows], mask=self.mask[rows], cuts=())

    @property
    def recordings(self) -> list["Speech"]:
        return [self[start:stop] for start, stop in pairwise([0, *self.cuts, len(self.frames)])]

    @property
    def seconds(self) -> float:
        return round(int(self.mask.sum()) * FRAME_S, 2)

    def vectors(self, kind: Vectors = "dynamic") -> Floats:
        """A row for each speech frame.

        `static` is the cepstra from c1 up. `dynamic` is those less each recording's mean, their deltas and the
        delta of log energy: 25 values for ETSI's 12 cepstra.
        """
        if self.cuts:
            return np.concatenate([each.vectors(kind) for each in self.recordings])
        if self.wide:
            cepstra, energy = self.frames[:, 1 : WIDE_CEPSTRA + 1], self.frames[:, :1]
        else:
            cepstra, energy = self.frames[:, :-2], self.frames[:, -1:]
        if kind == "dynamic":
            cepstra = np.hstack([cepstra - cepstra.mean(axis=0), deltas(np.hstack([cepstra, energy]))])
        return cepstra[self.mask]
