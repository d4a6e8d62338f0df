"""Audio on standard input or a named pipe: as it comes when it is live, and at full speed when it is not."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from queue import Empty, Queue
from typing import Annotated, Any

import numpy as np

from whovox.bus.messages import AnyMessage, Open
from whovox.models.arrays import Floats
from whovox.models.errors import UsageError, WhovoxError
from whovox.stages.base import option
from whovox.stages.sources.base import Source
from whovox.stages.sources.files import Audio, Files, blame, printable
from whovox.stages.sources.parties import Follower
from whovox.stages.sources.pcm import BLOCK_S, LIVE_BLOCK_S, wav_header

STDIN = "-"
LOOKAHEAD = round(60 / LIVE_BLOCK_S)  # blocks; a pipe that has this many ready is playing a recording
PATIENCE_S = 0.3
RECORDED_SPEED = 10  # times real time, below which a pipe counts as live
MOST_JOINED = round(BLOCK_S / LIVE_BLOCK_S)

Piece = tuple[int, Floats]


class Reader:
    """A pipe's bytes as soon as there are any, behind a WAV header if they are raw."""

    def __init__(self, location: str, raw: str | None) -> None:
        self._location, self._ahead = location, wav_header(raw) if raw else b""
        self._descriptor: int | None = None
        if location == STDIN and os.isatty(0):
            raise UsageError("`-` reads standard input, which is a terminal here: pipe audio into it")

    def read(self, size: int = 1 << 16) -> bytes:
        if self._descriptor is None:  # a named pipe does not open until it has a writer
            self._descriptor = 0 if self._location == STDIN else os.open(self._location, os.O_RDONLY)
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        return data or os.read(self._descriptor, size)

    def peek(self, size: int) -> bytes:
        head = b""
        while len(head) < size and (more := self.read(size - len(head))):
            head += more
        self._ahead = head + self._ahead
        return head


class Pipe(Source):
    """`-`, or a named pipe: a WAV or another format that can be streamed, or raw samples."""

    class Config(Files.Config, frozen=True):
        raw: Annotated[str | None, option("samples without a header, such as s16le:16000 or mulaw:8000:2")] = None

    config: Config

    def __init__(self, config: Any, location: str, rate: int) -> None:
        super().__init__(config, location, rate)
        self._reader = Reader(location, config.raw)
        self._pieces: Queue[Piece | Exception | None] = Queue(MOST_JOINED)
        self._ended = False
        self._fault: Exception | None = None

    def read(self) -> Iterator[AnyMessage]:
        name = printable(self.location)
        if self.location == STDIN and not self.config.raw and stat.S_ISREG(os.fstat(0).st_mode):
            opening = Open(stream="0", format=self.format, source=name)
            yield from Audio.of_descriptor(name, 0).streams(opening, self.config.channel)
            return
        # FFmpeg cannot be interrupted while it waits for input, so it does that in a thread.
        threading.Thread(target=self._decode, args=(name,), daemon=True).start()
        ahead = self._look_ahead()
        opening = Open(stream="0", format=self.format, source=name, live=not self._ended and len(ahead) < LOOKAHEAD)
        if self._ended and not self._fault:
            yield from Audio(lambda: _joined(ahead)).streams(opening, self.config.channel)
            return
        follower = Follower(opening, self.config.channel)
        try:
            while ahead or not self._ended:
                for rate, samples in _joined(ahead):
                    yield from follower.feed(rate, samples)
                ahead = self._take(PATIENCE_S)
            if self._fault:
                raise self._fault
        except (WhovoxError, OSError) as fault:
            yield from follower.close(blame(name, fault))
        else:
            yield from follower.close()

    def _decode(self, name: str) -> None:
        from whovox.stages.sources.decoding import HEAD, decode

        try:
            if head := self._reader.peek(HEAD):
                for piece in decode(self._reader, head, name, LIVE_BLOCK_S):
                    self._pieces.put(piece)
        except WhovoxError as fault:
            self._pieces.put(WhovoxError(f"{fault}; a pipe cannot carry MP4 or M4A, and raw samples need capture.raw"))
        except Exception as fault:
            self._pieces.put(fault)
        else:
            self._pieces.put(None)

    def _look_ahead(self) -> list[Piece]:
        """The first audio, and more for as long as it comes much faster than speech."""
        ahead: list[Piece] = []
        while not ahead and not self._ended:
            ahead = self._take(PATIENCE_S)
        began = time.monotonic()
        while not self._ended and len(ahead) < LOOKAHEAD:
            if (left := began + PATIENCE_S + len(ahead) * LIVE_BLOCK_S / RECORDED_SPEED - time.monotonic()) <= 0:
                break
            ahead += self._take(left)
        return ahead

    def _take(self, wait_s: float) -> list[Piece]:
        """What is ready, or else the first to come in that time."""
        taken: list[Piece] = []
        with suppress(Empty):
            while not self._ended and len(taken) < MOST_JOINED:
                if isinstance(piece := self._pieces.get(block=not taken, timeout=wait_s), tuple):
                    taken.append(piece)
                else:
                    self._ended, self._fault = True, piece
        return taken


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    """Large blocks cost the stages far less than small ones."""
    for at in range(0, len(pieces), MOST_JOINED):
        for (rate, _), alike in groupby(pieces[at : at + MOST_JOINED], lambda piece: (piece[0], piece[1].shape[1])):
            yield rate, np.concatenate([samples for _, samples in alike])
