"""The base of the identify slot: gathers each segment, follows the voice as it grows, and ranks each of its turns."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Block, Packet, Ranking
from whovox.models import turns
from whovox.models.arrays import Arrays, Ints
from whovox.models.encoder import Encoder
from whovox.models.speech import Speech
from whovox.stages.base import option
from whovox.stages.ranking import Ranker
from whovox.stages.receiver import Receiver

INTERIM_FRAMES = 48  # between interim rankings
# The rest count speech frames.
FIRST_LOOK = 60  # less is too little to rank
EAGER = 100  # until a turn has this much, it is ranked afresh at every chance
WINDOW = 300  # an interim ranking hears this much at most, and unless it is sure, is redone after this much at most


class Identifier(Ranker):
    class Config(Ranker.Config, frozen=True):
        turns: Annotated[bool, option("split segments where the voice changes (wide front end only)")] = True

    config: Config
    takes, gives = ("packets", "segments"), "rankings"
    search_options = (*Ranker.search_options, "turns")
    sure_score: ClassVar[float] = np.inf  # an interim ranking that reaches this stands for two windows
    hopeful_score: ClassVar[float] = np.inf  # one that reaches this is redone eagerly for twice as long

    def setup(self) -> None:
        self._receiver = Receiver(self.format, self.context)
        self._reset()

    def _reset(self) -> None:
        self._receiver.clear()
        self._segment: int | None = None
        self._follower = turns.Follower()
        self._interim: Ranking | None = None
        self._next_interim, self._next_look = INTERIM_FRAMES, 0

    def prepare_background(self) -> None:
        super().prepare_background()
        if encoder := self._turn_encoder:
            self._penalty(encoder)

    def process(self, message: Block | Packet) -> Iterator[Ranking]:
        self._segment = message.segment or 0
        self._receiver.add(message)
        if message.last:
            yield from self.flush()
        elif self.opening.live and not self.hurried and self._receiver.count >= self._next_interim:
            self._next_interim = self._receiver.count + INTERIM_FRAMES
            yield from self._follow(self._receiver.speech())

    def flush(self) -> Iterator[Ranking]:
        if self._segment is not None:
            yield from self._rank_turns(self._receiver.speech())
        self._reset()

    def _rank_turns(self, speech: Speech) -> list[Ranking]:
        """A doubtful cut stands only if the best speakers on its two sides differ."""

        @cache
        def ranked(start: int, stop: int) -> Ranking:
            turn = self._turn(start + np.flatnonzero(speech.mask[start:stop]), final=True, last=stop == end)
            return self.rank(speech[start:stop] if cuts else speech, turn)

        end, encoder = len(speech.mask), None if self.opening.whole else self._turn_encoder
        cuts = turns.cuts(speech, encoder, self._penalty(encoder)) if encoder else {}
        best = [[each.speaker for each in ranked(*span).candidates[:1]] for span in pairwise([0, *cuts, end])]
        kept = [at for at, (before, after) in zip(cuts, pairwise(best), strict=True) if cuts[at] or before != after]
        return [ranked(*span) for span in pairwise([0, *kept, end])]

    @property
    def _turn_encoder(self) -> Encoder | None:
        return self.context.background.encoder if self.config.turns else None

    def _penalty(self, encoder: Encoder) -> float:
        background = self.context.background

        def build() -> Arrays:
            return {"penalty": np.array(turns.fit_penalty(background.cohort, encoder))}

        return float(background.derived("turns", build)["penalty"])

    def _follow(self, speech: Speech) -> Iterator[Ranking]:
        """An interim ranking of the current voice. While there is no cause for doubt, the last one is repeated."""
        encoder = self._turn_encoder
        if encoder and self._follower.hears_change(speech, encoder, self._penalty(encoder)):
            self._interim = None
        voice = self._follower.start + np.flatnonzero(speech.mask[self._follower.start :])
        if len(voice) < FIRST_LOOK:
            return
        turn = self._turn(voice, final=False, last=False)
        if self._interim and len(voice) < self._next_look:
            yield replace(self._interim, end=turn.end)
            return
        ranking = self.rank(speech[int(voice[-WINDOW:][0]) :], turn)
        self._interim = replace(ranking, data=None, speech=None)
        best = ranking.candidates[0].score if ranking.candidates else -np.inf
        if encoder and best >= self.sure_score:
            self._next_look = len(voice) + 2 * WINDOW
        elif len(voice) < (2 * EAGER if best >= self.hopeful_score else EAGER):
            self._next_look = len(voice) + 1
        else:  # without the encoder, only ranking again can notice another voice
            self._next_look = len(voice) + (min(len(voice), WINDOW) if encoder else EAGER)
        yield ranking

    def _turn(self, spoken: Ints, final: bool, last: bool) -> Ranking:
        segment = self._segment or 0
        bounds = self._receiver.offsets()[spoken[[0, -1]]] + [0, 1] if len(spoken) else (segment, segment)
        start, end = (round(int(frame) * self.format.row_s, 2) for frame in bounds)
        return Ranking(stream=self.opening.stream, segment=segment, start=start, end=end, final=final, last=last)
