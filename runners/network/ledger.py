"""What a terminal holds: every message, until the server has answered it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np
from msgspec.structs import replace

from whovox.bus.link import LONGEST_TEXT, MOST_STREAMS, PIECE_FRAMES, End, Lost, News, Piece, Start, Streamed
from whovox.bus.messages import AnyMessage, Block, Close, Gap, Open, Packet, Verdict
from whovox.models.speech import FRAME_S

HEADROOM = 1.25  # times the hold, at which the source is made to wait: a live one is shed before it gets there
OUTAGE = "the server was out of reach"
STOPPED = "the terminal stopped before the server had answered"


@dataclass(eq=False)
class _Account:
    opening: Open
    start: Start
    held: deque[Piece | Lost | End] = field(default_factory=deque)
    frames: int = 0  # in `held`
    sent: int | None = None  # how many of `held` this connection has carried; None until it has carried `start`
    news: News = field(default_factory=News)
    answered_until: float = 0.0

    @property
    def ended(self) -> bool:
        return bool(self.held) and isinstance(self.held[-1], End)

    def first_segment(self) -> list[Piece | Lost | End]:
        """What is held up to the end of the oldest segment, or nothing while that is still open."""
        segment = None
        for at, each in enumerate(self.held):
            if segment is not None and not (isinstance(each, Piece) and each.segment == segment):
                return list(islice(self.held, at))
            if isinstance(each, Piece):
                if each.last:
                    return list(islice(self.held, at + 1))
                segment = each.segment
        return []

    def pop(self) -> Piece | Lost | End:
        first = self.held.popleft()
        self.frames -= first.frames if isinstance(first, Piece) else 0
        self.sent = self.sent and self.sent - 1
        return first


class Ledger:
    def __init__(self, hold_s: float, enrol: str | None = None) -> None:
        self._hold, self._enrol = hold_s / FRAME_S, enrol
        self._accounts: dict[int, _Account] = {}
        self._open: dict[str, _Account] = {}  # by the stream's name here, until it closes
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._accounts)

    @property
    def frames(self) -> int:
        return sum(account.frames for account in self._accounts.values())

    def has_room(self) -> bool:
        """Only whole segments are answered, so the source never waits while there is none."""
        return self.frames < HEADROOM * self._hold or not any(each.first_segment() for each in self._accounts.values())

    def put(self, message: AnyMessage) -> list[AnyMessage]:
        """Take the quantize slot's output, and return what needs no server."""
        account = self._open.get(message.stream)
        if account is None:
            if isinstance(message, Open):
                return self._begin(message)
            return [message] if isinstance(message, Close) and message.error else []
        number = account.start.stream
        match message:
            case Packet() | Block():
                for piece in _pieces(number, message):
                    account.held.append(piece)
                    account.frames += piece.frames
            case Gap():
                account.held.append(Lost(number, max(message.start, 0), message.end, message.cause[:LONGEST_TEXT]))
            case Close():
                del self._open[message.stream]
                if message.error and account.sent is None and not account.held:
                    del self._accounts[number]
                    return [message]
                account.held.append(End(number, message.error and message.error[-LONGEST_TEXT:]))
        return []

    def unsent(self) -> Iterator[Streamed]:
        """The streams in turn. A message counts as sent once it has been taken from here."""
        active = list(islice(self._accounts.values(), MOST_STREAMS))
        while due := [each for each in active if each.sent is None or each.sent < len(each.held)]:
            account = min(due, key=lambda each: each.sent or 0)
            if account.sent is None:
                account.sent = 0
                yield account.start
            else:
                account.sent += 1
                yield account.held[account.sent - 1]

    def rewind(self) -> None:
        """The connection is lost, and with it all that the server knew."""
        for account in self._accounts.values():
            account.sent = None

    def settle(self, answer: Verdict | Gap | Close) -> list[AnyMessage]:
        """Let go of what an answer covers, and return it unless it is a repeat."""
        account = self._accounts.get(int(answer.stream))
        if account is None:
            return []
        answer, held = replace(answer, stream=account.opening.stream), account.held
        if isinstance(answer, Close):
            del self._accounts[account.start.stream]
            if not account.ended:
                del self._open[answer.stream]
            return [answer]
        if isinstance(answer, Gap):
            while held and not isinstance(account.pop(), Lost):
                pass
        else:
            answer.source, account.start.answered = account.opening.source, True
            done = answer.segment if answer.final and answer.last else None
            while done is not None and held and isinstance(held[0], Piece) and held[0].segment <= done:
                account.pop()
            if answer.final:
                account.answered_until = answer.end
        return [answer] if account.news.is_new(answer) else []

    def shed(self) -> bool:
        """While the server is away, put gaps in place of the oldest live segments beyond the hold."""
        shed = False
        while self.frames > self._hold:
            able = [each for each in self._accounts.values() if each.opening.live and each.first_segment()]
            if not able:
                break
            account, shed = max(able, key=lambda each: each.frames), True
            start, end = _span(account, [account.pop() for _ in account.first_segment()])
            account.held.appendleft(Lost(account.start.stream, start, end, OUTAGE))
        return shed

    def unanswered(self) -> list[AnyMessage]:
        """What stopping now would lose."""
        gaps: list[AnyMessage] = []
        for account in self._accounts.values():
            if any(not isinstance(each, End) for each in account.held):
                start, end = _span(account, account.held)
                gaps.append(Gap(stream=account.opening.stream, start=start, end=end, cause=STOPPED))
        return gaps

    def _begin(self, opening: Open) -> list[AnyMessage]:
        if len(self._open) >= MOST_STREAMS:
            return [opening, Close(stream=opening.stream, error=f"a terminal may have {MOST_STREAMS} streams at once")]
        number, source = next(self._numbers), opening.source[-LONGEST_TEXT:]
        start = Start(number, source, opening.channel, opening.live, opening.whole, enrol=self._enrol)
        self._accounts[number] = self._open[opening.stream] = _Account(opening, start)
        return [opening]


def _pieces(stream: int, message: Packet | Block) -> Iterator[Piece]:
    segment, offset = message.segment or 0, message.offset
    if isinstance(message, Packet):
        yield Piece(stream, segment, offset, message.frames, message.payload, message.speech, message.last)
        return
    marks = np.ones(len(message.data), bool) if message.speech is None else message.speech
    for at in range(0, max(len(marks), message.last), PIECE_FRAMES):
        rows, last = slice(at, at + PIECE_FRAMES), message.last and at + PIECE_FRAMES >= len(marks)
        payload, speech = message.data[rows].astype("<f4").tobytes(), np.packbits(marks[rows]).tobytes()
        yield Piece(stream, segment, offset + at, len(marks[rows]), payload, speech, last)


def _span(account: _Account, messages: Iterable[Piece | Lost | End]) -> tuple[float, float]:
    """The time that the messages cover, less any turn that has had its verdict."""
    times: list[float] = []
    for each in messages:
        if isinstance(each, Piece):
            times += [frame * account.opening.format.row_s for frame in (each.offset, each.offset + each.frames)]
        elif isinstance(each, Lost):
            times += [each.start, each.end]
    return round(max(times[0], account.answered_until), 2), round(max(times[-1], account.answered_until), 2)
