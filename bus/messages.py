"""What flows between stages. docs/wire.md is the specification."""

from typing import Any, Literal

import msgspec
import numpy as np

Kind = Literal["samples", "frames", "segments", "packets", "rankings", "verdicts"]
Status = Literal["identified", "unknown", "insufficient_speech", "error"]


class Format(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a stream carries. A row stands for `hop` samples at `rate`."""

    kind: Kind
    rate: int
    hop: int = 1
    columns: int = 1
    front_end: str = ""
    quantizer: str = ""

    @property
    def row_s(self) -> float:
        return self.hop / self.rate


class Message(msgspec.Struct, tag=str.lower, omit_defaults=True, kw_only=True):
    stream: str
    seq: int = 0  # stamped by the transport


class Open(Message, kw_only=True):
    """Starts a stream, or gives a running one a new format."""

    format: Format
    source: str = ""
    channel: int = 0
    live: bool = False  # audio arrives as it is spoken, so interim verdicts are worth their cost
    whole: bool = False  # the stream is one utterance and gets one verdict
    candidates: tuple[str, ...] = ()


class Block(Message, kw_only=True):
    """Consecutive samples or frames, from the absolute position `offset`."""

    offset: int
    data: np.ndarray
    power: np.ndarray | None = None  # dB below full scale for each frame
    speech: np.ndarray | None = None
    segment: int | None = None  # the offset at which the segment began
    last: bool = False


class Packet(Message, kw_only=True):
    """Quantized frames. `speech` holds a bit for each, most significant first."""

    offset: int
    frames: int
    payload: bytes
    speech: bytes
    segment: int
    last: bool = False

    @property
    def marks(self) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self.speech, np.uint8))[: max(self.frames, 0)].astype(bool)


class Candidate(msgspec.Struct, omit_defaults=True):
    speaker: str
    score: float
    rank: int = 0  # how many in the whole gallery scored higher, when the speaker is in the shortlist
    enrolled_s: float = 0.0
    parts: dict[str, float] = {}  # what each scorer contributed
    narrowband: bool = False  # compared in the telephone band alone
    reverberance: tuple[float, float] = (0.0, 0.0)  # of the test and of the enrolment
    noisiness: tuple[float, float] = (0.0, 0.0)  # likewise
    likeness: float | None = None  # of their settings, from -1 to 1


class Ranking(Message, kw_only=True):
    """The best matches for a turn, with its frames while a later stage may need them."""

    segment: int
    start: float
    end: float
    final: bool
    last: bool = False
    speech_s: float = 0.0
    narrowband: bool = False
    gallery_size: int = 0
    candidates: list[Candidate] = msgspec.field(default_factory=list)
    scorers: tuple[str, ...] = ()
    needs_calibration: bool = False
    voice: float | None = None  # the log odds that the sound is a voice at all
    data: np.ndarray | None = None
    speech: np.ndarray | None = None


class Verdict(Message, kw_only=True, omit_defaults=False):
    """Who spoke from `start` to `end`, in seconds. Every segment ends with a final verdict marked `last`."""

    source: str
    channel: int = 0
    start: float = 0.0
    end: float = 0.0
    final: bool = True
    status: Status
    speaker: str | None = None
    confidence: float | None = None
    candidates: list[Candidate] = msgspec.field(default_factory=list)
    threshold: float | None = None
    speech_s: float = 0.0
    narrowband: bool = False
    error: str | None = None
    gap: bool = False
    segment: int | None = None
    last: bool = False

    def as_dict(self) -> dict[str, Any]:
        """The verdict as `--json` prints it, without the fields that only transport needs."""
        fields = msgspec.structs.asdict(self)
        fields["candidates"] = [{"speaker": each.speaker, "score": each.score} for each in self.candidates]
        return {name: value for name, value in fields.items() if name not in ("stream", "seq", "segment", "last")}


class Gap(Message, kw_only=True):
    """Audio was lost from `start` to `end`, in seconds. Stages flush and begin afresh."""

    start: float
    end: float
    cause: str


class Close(Message, kw_only=True):
    error: str | None = None


AnyMessage = Open | Block | Packet | Ranking | Verdict | Gap | Close
Segmented = Block | Packet | Ranking | Verdict


def is_interim(message: Message) -> bool:
    return isinstance(message, Ranking | Verdict) and not message.final


def ends_segment(message: Message) -> bool:
    return message.last if isinstance(message, Segmented) else True


def end_time(message: Message, format: Format) -> float | None:
    """The time in its stream up to which a message reaches."""
    match message:
        case Block():
            return (message.offset + len(message.data)) * format.row_s
        case Packet():
            return (message.offset + message.frames) * format.row_s
        case Ranking() | Verdict() | Gap():
            return message.end
    return None
