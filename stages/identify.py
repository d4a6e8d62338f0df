"""The base of the identify slot: gathers each segment, and ranks the gallery as it grows and when it ends."""

from collections.abc import Iterator

from whovox.bus.messages import Block, Packet, Ranking
from whovox.stages.receiver import Receiver
from whovox.stages.scoring import Ranker

INTERIM_FRAMES = 48  # between interim rankings
INTERIM_WINDOW = 300  # the recent frames that one looks at


class Identifier(Ranker):
    takes, gives = ("packets", "segments"), "rankings"

    def setup(self) -> None:
        self._receiver = Receiver(self.format, self.context)
        self._segment: int | None = None
        self._next_interim = INTERIM_FRAMES

    def process(self, message: Block | Packet) -> Iterator[Ranking]:
        self._segment = message.segment or 0
        self._receiver.add(message)
        if message.last:
            yield from self.flush()
        elif self.opening.live and not self.hurried and self._receiver.count >= self._next_interim:
            self._next_interim = self._receiver.count + INTERIM_FRAMES
            yield self._rank_turn(slice(-INTERIM_WINDOW, None), final=False, last=False)

    def flush(self) -> Iterator[Ranking]:
        if self._segment is not None:
            yield self._rank_turn(slice(None), final=True, last=True)
        self._receiver.clear()
        self._segment, self._next_interim = None, INTERIM_FRAMES

    def _rank_turn(self, rows: slice, final: bool, last: bool) -> Ranking:
        speech, segment = self._receiver.speech()[rows], self._segment or 0
        spoken = self._receiver.offsets()[rows][speech.mask]
        bounds = (spoken[0], spoken[-1] + 1) if len(spoken) else (segment, segment)
        start, end = (round(int(frame) * self.format.row_s, 2) for frame in bounds)
        turn = Ranking(stream=self.opening.stream, segment=segment, start=start, end=end, final=final, last=last)
        return self.rank(speech, turn)
