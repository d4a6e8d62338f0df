"""What a terminal and a server say to each other. docs/network.md is the specification.

A terminal's messages are arrays rather than maps, since names would cost a sixth of the uplink. Every field has a
bound, and none holds an array or names code.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from whovox.bus.jobs import Note
from whovox.bus.messages import Close, Format, Gap, Verdict

LARGEST_MESSAGE = 16_384  # bytes
PIECE_FRAMES = 48
LONGEST_TEXT = 200
MOST_STREAMS = 16  # on a connection at once
WINDOW = 32  # messages that a terminal may send ahead of the server
SEGMENT_FRAMES = 15_000
SEGMENT_BYTES = 5_000_000

Count = Annotated[int, Meta(ge=0, lt=2**48)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Text = Annotated[str, Meta(max_length=LONGEST_TEXT)]


class _Up(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    pass


class Hello(_Up, tag=0):
    run: Annotated[bytes, Meta(max_length=16)]  # the same on every connection that a terminal's process makes
    format: Format


class Start(_Up, tag=1):
    stream: Count
    source: Text = ""
    channel: Count = 0
    live: bool = False
    whole: bool = False
    answered: bool = False  # it has had a verdict, on an earlier connection
    enrol: Text | None = None  # add the stream's speech to this speaker, rather than identify it


class Piece(_Up, tag=2):
    """A packet, or unquantized frames as little-endian float32."""

    stream: Count
    segment: Count
    offset: Count
    frames: Annotated[int, Meta(ge=0, le=PIECE_FRAMES)]
    payload: bytes
    speech: Annotated[bytes, Meta(max_length=PIECE_FRAMES // 8)]
    last: bool


class Lost(_Up, tag=3):
    stream: Count
    start: Seconds
    end: Seconds
    cause: Text


class End(_Up, tag=4):
    stream: Count
    error: Text | None = None


class Room(Note):
    """The terminal may send so many more messages. The first one answers Hello."""

    messages: int


class Enrolled(Note):
    stream: str
    result: dict[str, Any]


Streamed = Start | Piece | Lost | End
Upward = Hello | Streamed
Downward = Room | Enrolled | Verdict | Gap | Close


class News:
    """Tells a stream's answers from the repeats that come when its segments are sent again."""

    def __init__(self) -> None:
        self._reached: dict[str, tuple[float, ...]] = {}

    def is_new(self, answer: Verdict | Gap) -> bool:
        if isinstance(answer, Gap):
            return self._advance("gap", answer.end)
        position = (answer.segment or 0, answer.last, answer.end)
        if answer.final:
            return self._advance("final", *position)
        return position > self._reached.get("final", ()) and self._advance("interim", *position)

    def _advance(self, kind: str, *position: float) -> bool:
        before = self._reached.get(kind, ())
        self._reached[kind] = max(before, position)
        return position > before
