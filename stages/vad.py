"""The vad slot: marks speech, cuts it into segments and sends nothing in silence."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Annotated

import numpy as np

from whovox.bus.messages import Block
from whovox.models import activity
from whovox.models.activity import Segmenter, Span
from whovox.models.arrays import Floats, Mask
from whovox.models.errors import WhovoxError
from whovox.models.speech import FRAME_S
from whovox.stages.base import Stage, option

STEP = 10  # frames that share a trailing threshold
PIECE = 192  # frames that an utterance keeps or drops together: four packets
MOST_PIECES = 320  # ten minutes


class Percentile(Stage):
    """Speech is what is louder than P10 + alpha (P95 - P10) of frame power, unless the level is steady."""

    class Config(Stage.Config, frozen=True):
        alpha: Annotated[float, option("where the threshold lies from P10 to P95", ge=0, lt=1)] = 0.2
        contrast_db: Annotated[float, option("sound whose level moves less is not speech", ge=0)] = 6.0
        window_s: Annotated[float, option("trailing time that sets the threshold", ge=2, le=600)] = 10.0
        hangover_s: Annotated[float, option("the pause that ends a segment", ge=0.1, le=10)] = 0.6
        max_segment_s: Annotated[float, option("the longest segment", ge=1, le=120)] = 20.0
        max_speech_s: Annotated[float, option("speech taken from a whole file, spread evenly", ge=2, le=300)] = 60.0

    config: Config
    takes, gives = ("frames",), "segments"

    def setup(self) -> None:
        self._cutter: _Live | _Utterance | None = None

    def process(self, block: Block) -> Iterable[Block]:
        if block.power is None:
            raise WhovoxError("the mfcc stage gives no `power` with its frames")
        if self._cutter is None:
            self._cutter = (_Utterance if self.opening.whole else _Live)(self.config, block)
        return self._cutter.feed(block.data, block.power)

    def flush(self) -> Iterable[Block]:
        cutter, self._cutter = self._cutter, None
        return cutter.finish() if cutter else ()


class _Live:
    """Judges frames by the time before them, and passes each on as soon as it is sure to be in a segment."""

    def __init__(self, config: Percentile.Config, first: Block) -> None:
        self._config, self._stream = config, first.stream
        self._window = round(config.window_s / FRAME_S)
        self._segmenter = Segmenter(round(config.hangover_s / FRAME_S), config.max_segment_s / FRAME_S, first.offset)
        self._power: Floats = np.empty(0, np.float32)
        self._held_from = self._sent = first.offset
        self._frames: Floats = first.data[:0]
        self._marks: Mask = np.empty(0, bool)

    def feed(self, frames: Floats, power: Floats) -> list[Block]:
        self._frames = np.concatenate([self._frames, frames])
        self._power = np.concatenate([self._power[-self._window - STEP :], power])
        return self._send(self._mark((len(self._frames) - len(self._marks)) // STEP * STEP))

    def finish(self) -> list[Block]:
        closed = [span for span in self._mark(len(self._frames) - len(self._marks)) if span.closed]
        return self._send(closed + self._segmenter.close())

    def _mark(self, count: int) -> list[Span]:
        if not count:
            return []
        alpha, contrast = self._config.alpha, self._config.contrast_db
        start = len(self._power) - (len(self._frames) - len(self._marks))
        stops = [min(stop, start + count) for stop in range(start + STEP, start + count + STEP, STEP)]
        limits = [activity.threshold(self._power[max(0, at - self._window) : at], alpha, contrast) for at in stops]
        recent = self._power[max(0, start - activity.MEMORY - activity.SMOOTHING) : start + count]
        marks = (recent[-count:] > np.repeat(limits, STEP)[:count]) & activity.varying(recent, contrast)[-count:]
        self._marks = np.concatenate([self._marks, marks])
        return self._segmenter.feed(marks)

    def _send(self, spans: list[Span]) -> list[Block]:
        blocks = []
        for start, stop, closed in spans:
            offset = max(start, self._sent)
            rows = slice(offset - self._held_from, stop - self._held_from)
            if stop > offset or closed:
                data, speech = self._frames[rows], self._marks[rows]
                blocks.append(
                    Block(stream=self._stream, offset=offset, data=data, speech=speech, segment=start, last=closed)
                )
            self._sent = stop
        done = max(self._sent, self._segmenter.needed_from) - self._held_from
        self._frames, self._marks, self._held_from = self._frames[done:], self._marks[done:], self._held_from + done
        return blocks


class _Utterance:
    """Judges a file as a whole and gives one segment. Of a long file it holds only evenly spaced pieces."""

    def __init__(self, config: Percentile.Config, first: Block) -> None:
        self._config, self._stream, self._offset = config, first.stream, first.offset
        self._frames: Floats = first.data[:0]
        self._power: Floats = np.empty(0, np.float32)
        self._powers: list[Floats] = []
        self._pieces: list[tuple[int, Floats]] = []
        self._lively, self._stride = 0, 1

    def feed(self, frames: Floats, power: Floats) -> list[Block]:
        self._frames, self._power = np.concatenate([self._frames, frames]), np.concatenate([self._power, power])
        while len(self._frames) >= PIECE:
            self._take_piece()
        return []

    def finish(self) -> Iterator[Block]:
        if len(self._frames):
            self._take_piece()
        if not self._pieces:
            return
        marks, in_segment = self._mark(np.concatenate(self._powers))
        marks &= in_segment
        spoken = [(at, frames) for at, frames in self._pieces if in_segment[at : at + PIECE].any()]
        speech_s = sum(int(marks[at : at + PIECE].sum()) for at, _ in spoken) * FRAME_S
        if not speech_s:
            return
        count = min(len(spoken), round(len(spoken) * self._config.max_speech_s / speech_s))
        chosen = [spoken[index] for index in np.linspace(0, len(spoken) - 1, count).round().astype(int)]
        rows = np.concatenate([np.arange(at, at + len(frames)) for at, frames in chosen])
        data, rows = np.concatenate([frames for _, frames in chosen])[in_segment[rows]], rows[in_segment[rows]]
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(rows) > 1) + 1, len(rows)]):
            yield Block(
                stream=self._stream,
                offset=self._offset + int(rows[start]),
                data=data[start:stop],
                speech=marks[rows[start:stop]],
                segment=self._offset + int(rows[0]),
                last=stop == len(rows),
            )

    def _take_piece(self) -> None:
        power = self._power[:PIECE]
        if len(power) < PIECE or np.ptp(power) >= self._config.contrast_db:
            if self._lively % self._stride == 0:
                self._pieces.append((len(self._powers) * PIECE, self._frames[:PIECE].copy()))
            self._lively += 1
        if len(self._pieces) > MOST_PIECES:
            self._pieces, self._stride = self._pieces[::2], self._stride * 2
        self._powers.append(power)
        self._frames, self._power = self._frames[PIECE:], self._power[PIECE:]

    def _mark(self, power: Floats) -> tuple[Mask, Mask]:
        alpha, contrast = self._config.alpha, self._config.contrast_db
        marks = (power > activity.threshold(power, alpha, contrast)) & activity.varying(power, contrast)
        segmenter = Segmenter(round(self._config.hangover_s / FRAME_S), np.inf)
        in_segment = np.zeros(len(power), bool)
        for start, stop, _ in segmenter.feed(marks):
            in_segment[start:stop] = True
        return marks, in_segment
