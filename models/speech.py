"""Decoded frames with their speech marks, and the vectors that scorers take from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Floats, Ints, Mask
from whovox.models.encoder import STRIDE, TELEPHONE, WIDEBAND, Encoder

FRAME_S = 0.01
WIDE_CEPSTRA = 19  # of the wide front end's 80; higher ones follow pitch rather than the vocal tract
DELTAS, MEAN_REMOVED = 13, 0.3  # in `detailed` vectors; the mean tells of the voice, but of the microphone too
ENCODER_MARGIN = 2  # frames on each side of speech that the encoder hears too
NARROWBAND_DROP = 6.0  # nats from MIDDLE to TOP; speech that was once sampled at 12 kHz or lower has 8 or more
MIDDLE, TOP = slice(*np.searchsorted(fbank.CENTRES_HZ, [2200, 3300])), slice(WIDEBAND.stop - 2, WIDEBAND.stop)
BASS, BASS_DROP = slice(*np.searchsorted(fbank.CENTRES_HZ, [100, 200])), 4.0  # nats below the lowest telephone bands
LINE_LOSS = np.interp(fbank.CENTRES_HZ, [90, 325, 3280, 3560], [5.5, 0, 0, 1.9]).astype(np.float32)  # in nats
FALL_FRAMES, DRY_FALL = 3, 2.8  # nats: the steepest falls are typically 3.7 in close speech, and 1.8 in a room
CLEAR_DEPTH = 7.0  # nats from a band's loud frames to its quiet ones: over 8 in clean speech, 5 with noise 15 dB down

Vectors = Literal["dynamic", "static", "detailed"]


def deltas(frames: Floats) -> Floats:
    """The sum of k (c[t+k] - c[t-k]) / 10 for k = 1, 2, with the ends repeated, as in HTK."""
    padded = frames[np.clip(np.arange(-2, len(frames) + 2), 0, len(frames) - 1)]
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


class Steps(NamedTuple):
    """The encoder's output for each 40 ms of speech."""

    vectors: Floats  # alike while the voice stays the same
    voice: Floats  # the log odds that the sound is a voice
    units: Floats  # what `Encoder.embed` takes
    frames: Ints  # where each step begins

    def moved(self, frames: int) -> "Steps":
        return self._replace(frames=self.frames + frames)


@dataclass(frozen=True, eq=False)
class Speech:
    """A turn, or everything that a speaker enrolled. `cuts` are where one recording gives way to the next."""

    frames: Floats
    mask: Mask
    wide: bool  # the columns are c0..c79 of the wide front end, rather than ETSI's c1..cN, c0, logE
    cuts: tuple[int, ...] = ()
    limited: bool = False  # to the telephone band, by `narrowed`

    @staticmethod
    def join(recordings: Sequence["Speech"]) -> "Speech":
        if len(recordings) == 1:
            return recordings[0]
        cuts = np.cumsum([len(each.frames) for each in recordings])[:-1]
        frames = np.concatenate([each.frames for each in recordings])
        mask = np.concatenate([each.mask for each in recordings])
        return replace(recordings[0], frames=frames, mask=mask, cuts=tuple(cuts.tolist()))

    def __getitem__(self, rows: slice) -> "Speech":
        """A part keeps its share of any steps that the encoder has made."""
        part = replace(self, frames=self.frames[rows], mask=self.mask[rows], cuts=())
        if steps := vars(self).get("_steps"):
            start, stop, _ = rows.indices(len(self.frames))
            if (inside := (steps.frames >= start) & (steps.frames < stop)).any():
                vars(part)["_steps"] = Steps(*(column[inside] for column in steps.moved(-start)))
        return part

    @property
    def recordings(self) -> list["Speech"]:
        return (
            [self[start:stop] for start, stop in pairwise([0, *self.cuts, len(self.frames)])] if self.cuts else [self]
        )

    @property
    def seconds(self) -> float:
        return round(int(self.mask.sum()) * FRAME_S, 2)

    @cached_property
    def bands(self) -> Floats:
        """The wide front end's log-mel."""
        return fbank.to_log_mel(self.frames)

    @cached_property
    def narrowband(self) -> bool:
        """Whether the wide front end finds its upper bands empty, as in a call, an 8 kHz file or a low-rate MP3."""
        if self.limited or not self.wide or not self.mask.any():
            return self.limited
        middle, top = (np.exp(self.bands[self.mask, each], dtype=float).mean() for each in (MIDDLE, TOP))
        return bool(middle > top * np.exp(NARROWBAND_DROP))

    @cached_property
    def reverberance(self) -> float:
        """From 0 near a microphone to 1 across a room, where no band's level can fall quickly. 0 unless `wide`."""
        if not self.wide or not self.mask[:-FALL_FRAMES].any():
            return 0.0
        falls = (self._levels[:-FALL_FRAMES] - self._levels[FALL_FRAMES:])[self.mask[:-FALL_FRAMES]].ravel()
        return float(np.clip(DRY_FALL - np.sort(falls)[int(0.97 * len(falls))], 0, 1))

    @cached_property
    def noisiness(self) -> float:
        """From 0 to 1, as noise or echoes fill the gaps between sounds. 0 unless `wide`."""
        if not self.wide or not self.mask.any():
            return 0.0
        quiet, loud = np.sort(self._levels, axis=0)[[len(self.mask) // 20, -1 - len(self.mask) // 20]]
        return float(np.clip(CLEAR_DEPTH - (loud - quiet).mean(), 0, 1))

    @cached_property
    def _levels(self) -> Floats:
        """Log energies in six parts of the telephone band."""
        energies = np.exp(self.bands[:, TELEPHONE], dtype=float)
        levels: Floats = np.log(np.add.reduceat(energies, np.arange(6) * energies.shape[1] // 6, axis=1))
        return levels

    @cached_property
    def narrowed(self) -> "Speech":
        """With a constant in place of the bands that a telephone does not carry."""
        if self.limited:
            return self
        bands = self.bands.copy()
        bands[:, TELEPHONE.stop :] = bands[:, TELEPHONE].mean() - 8
        narrowed = replace(self, frames=bands @ fbank.SINGLE_DCT[: self.frames.shape[1]].T, limited=True)
        if self.frames.shape[1] == fbank.BANDS:  # the frames would only give these again
            vars(narrowed)["bands"] = bands
        return narrowed

    def steps(self, encoder: Encoder) -> Steps:
        """Made once, for speech that is not empty."""
        if "_steps" not in vars(self):
            if self.cuts:
                starts = zip(self.recordings, (0, *self.cuts), strict=True)
                parts = [part.steps(encoder).moved(at) for part, at in starts if part.seconds]
                vars(self)["_steps"] = Steps(*map(np.concatenate, zip(*parts, strict=True)))
            else:
                near = np.convolve(self.mask, np.ones(2 * ENCODER_MARGIN + 1))[ENCODER_MARGIN:-ENCODER_MARGIN]
                heard = np.flatnonzero(near)
                bands = _as_on_a_line(self.bands[heard]) if self.limited else self.bands[heard]
                vars(self)["_steps"] = Steps(*encoder(bands, self.limited), heard[::STRIDE])
        steps: Steps = vars(self)["_steps"]
        return steps

    def embedding(self, encoder: Encoder) -> Floats:
        return encoder.embed(self.steps(encoder).units)

    def vectors(self, kind: Vectors = "dynamic") -> Floats:
        """A row for each speech frame.

        `static` is the cepstra from c1 up. `dynamic` is those less each recording's mean, their deltas and the
        delta of log energy: 25 values for ETSI's 12 cepstra. `detailed` is `static` less part of the mean, and the
        deltas; of the wide front end it takes half as many cepstra as there are bands, which resolves pitch.
        """
        if self.cuts:
            return np.concatenate([each.vectors(kind) for each in self.recordings])
        if not self.wide:
            cepstra, energy = self.frames[:, :-2], self.frames[:, -1:]
        else:
            frames = self.bands @ _cosines(self.limited)
            cepstra, energy = frames[:, 1 : None if kind == "detailed" else WIDE_CEPSTRA + 1], frames[:, :1]
        if kind == "dynamic":
            cepstra = np.hstack([cepstra - cepstra.mean(axis=0), deltas(np.hstack([cepstra, energy]))])
        elif kind == "detailed":
            mean = cepstra[self.mask].sum(axis=0) / max(np.count_nonzero(self.mask), 1)
            changes = deltas(np.hstack([energy, cepstra[:, : DELTAS - 1]]))
            cepstra = np.hstack([cepstra - MEAN_REMOVED * mean, changes], dtype=np.float32)
        return cepstra[self.mask]


def _as_on_a_line(bands: Floats) -> Floats:
    """A line also loses the bass, and an 8 kHz file does not. Whichever this is, it comes out as the line."""
    above = bands[:, TELEPHONE].mean(axis=0)[:8].mean()
    return bands - LINE_LOSS if bands[:, BASS].mean() > above - BASS_DROP else bands


@cache
def _cosines(limited: bool) -> Floats:
    """From log-mel to the first cepstra of the bands in use. Lines differ at their edges, so those are left out."""
    used = slice(TELEPHONE.start + 2, TELEPHONE.stop - 3) if limited else WIDEBAND
    count = used.stop - used.start
    cosines = np.zeros((fbank.BANDS, count // 2 + 2), np.float32)
    angles = np.pi * np.outer(np.arange(count) + 0.5, np.arange(cosines.shape[1])) / count
    cosines[used] = np.cos(angles) * np.sqrt(2 / count)
    return cosines
