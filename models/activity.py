"""Which frames are speech, and where segments of it begin and end. Power is in dB, frames are 10 ms apart."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whovox.models.arrays import Floats, Mask

DIGITAL_SILENCE_DB = -125
SMOOTHING = 5
MEMORY = 100  # frames over which speech is sure to rise and fall
MARGIN = 10  # frames kept on each side of speech, as context for deltas and encoders
ONSET = 8  # speech frames that make a segment; fewer are a click
BREATH = 15  # a pause in which a long segment may be cut


def threshold(power: Floats, alpha: float, contrast: float) -> float:
    """P10 + alpha (P95 - P10), or infinity where the two are too close for there to be any speech."""
    audible = np.sort(power[power > DIGITAL_SILENCE_DB])
    if not len(audible):
        return np.inf
    low, high = (float(audible[round(share * (len(audible) - 1))]) for share in (0.10, 0.95))
    if high - low < contrast:  # speech that has just begun after long steady noise still lies above P95
        high = float(audible[-min(len(audible), SMOOTHING)])
    return low + alpha * (high - low) if high - low >= contrast else np.inf


def varying(power: Floats, contrast: float) -> Mask:
    """Whether the level moved by `contrast` in the second up to each frame, which steady noise never does."""
    padded = np.concatenate([np.full(MEMORY + SMOOTHING - 2, power[0]), power], dtype=np.float64)
    smooth = sum(padded[at : len(padded) - SMOOTHING + 1 + at] for at in range(SMOOTHING))
    windows = sliding_window_view(smooth, len(power))
    moved: Mask = np.ptp(windows, axis=0) >= contrast * SMOOTHING
    return moved


class Span(NamedTuple):
    start: int
    stop: int
    closed: bool


class Segmenter:
    """Cuts a stream of speech marks into segments, which end after a pause or at a maximum length."""

    def __init__(self, hangover: int, longest: float, offset: int = 0) -> None:
        self._hangover, self._longest = hangover, longest
        self._now = self._previous_stop = self._speech_stop = offset
        self._start: int | None = None
        self._spoken = 0

    @property
    def needed_from(self) -> int:
        """No segment to come reaches back before this frame."""
        return max(self._previous_stop, self._now - MARGIN) if self._start is None else self._start

    def feed(self, marks: Mask) -> list[Span]:
        """The segments that these marks close, then what is certain of one that is still open."""
        spans = []
        for is_speech in marks.tolist():
            if is_speech:
                if self._start is None:
                    self._start = self.needed_from
                self._spoken += 1
                self._speech_stop = self._now + 1
            self._now += 1
            if self._start is not None and (not is_speech or self._now - self._start >= self._longest):
                pause, length = self._now - self._speech_stop, self._now - self._start
                overdue = length >= self._longest or (length >= 0.75 * self._longest and pause >= BREATH)
                if pause >= self._hangover or overdue:
                    spans += self.close()
        return spans + self._span(closed=False)

    def close(self) -> list[Span]:
        spans = self._span(closed=True)
        if spans:
            self._previous_stop = spans[0].stop
        self._start, self._spoken = None, 0
        return spans

    def _span(self, closed: bool) -> list[Span]:
        if self._start is None or self._spoken < ONSET:
            return []
        return [Span(self._start, min(self._speech_stop + MARGIN, self._now), closed)]
