"""A terminal's stream as the server takes it in: checked against the limits, and turned into bus messages."""

from dataclasses import dataclass, field

import numpy as np

from whovox.bus.link import SEGMENT_BYTES, SEGMENT_FRAMES, End, Lost, Piece, Start
from whovox.bus.messages import AnyMessage, Block, Close, Format, Gap, Open, Packet

LARGEST_VALUE = 1e5  # far beyond any cepstrum, and small enough to square
ORDINARY_FRAMES = 2500  # a segment of up to this many costs a server one unit of work


class BreachError(Exception):
    """A terminal has broken the protocol or a limit."""


@dataclass(eq=False)
class Intake:
    stream: str  # its name on this server
    start: Start
    format: Format
    ended: bool = False
    weight: int = 1  # the most work that one of its messages may bring, going by its longest segment
    kept: list[AnyMessage] = field(default_factory=list)  # an enrolment, until it ends
    _segment: int | None = None
    _frames: int = 0
    _bytes: int = 0

    def convert(self, message: Start | Piece | Lost | End) -> AnyMessage:
        stream = self.stream
        match message:
            case Start(live=live, whole=whole):
                source = plain(message.source)
                return Open(
                    stream=stream, format=self.format, source=source, channel=message.channel, live=live, whole=whole
                )
            case Lost():
                self._count(None, 1, len(message.cause))
                return Gap(stream=stream, start=message.start, end=message.end, cause=plain(message.cause))
            case End():
                self.ended = True
                return Close(stream=stream, error=message.error and plain(message.error))
        self._count(message.segment, max(message.frames, 1), len(message.payload))
        if message.last:
            self._segment = None
        return self._frames_of(message)

    def _count(self, segment: int | None, frames: int, size: int) -> None:
        """An enrolment is kept whole, so the limits of a segment apply to all of it."""
        if self.start.enrol is None and (segment is None or segment != self._segment):
            self._frames = self._bytes = 0
        self._segment, self._frames, self._bytes = segment, self._frames + frames, self._bytes + size
        self.weight = max(self.weight, 1 + self._frames // ORDINARY_FRAMES)
        if self._frames > SEGMENT_FRAMES or self._bytes > SEGMENT_BYTES:
            raise BreachError(f"a segment may have {SEGMENT_FRAMES} frames and {SEGMENT_BYTES} bytes at most")

    def _frames_of(self, piece: Piece) -> Packet | Block:
        if 8 * len(piece.speech) < piece.frames:
            raise BreachError("every frame needs a speech mark")
        packet = Packet(
            stream=self.stream,
            offset=piece.offset,
            frames=piece.frames,
            payload=piece.payload,
            speech=piece.speech,
            segment=piece.segment,
            last=piece.last,
        )
        if self.format.kind == "packets":
            return packet
        if len(piece.payload) != 4 * piece.frames * self.format.columns:
            raise BreachError(f"a frame has {self.format.columns} values")
        data = np.frombuffer(piece.payload, "<f4").reshape(piece.frames, self.format.columns)
        if not (np.abs(data) < LARGEST_VALUE).all():
            raise BreachError(f"a frame's values must be finite and under {LARGEST_VALUE:g}")
        return Block(
            stream=self.stream,
            offset=piece.offset,
            data=data,
            speech=packet.marks,
            segment=piece.segment,
            last=piece.last,
        )


def plain(text: str) -> str:
    """A terminal's words reach the server's log, where they must not start a line or steer a screen."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
