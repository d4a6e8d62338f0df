"""Audio of any number of channels, as a stream for each party."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Block, Close, Gap, Open
from whovox.models import channels
from whovox.models.arrays import Floats, Mask
from whovox.models.errors import WhovoxError
from whovox.stages.sources.base import Feed
from whovox.stages.sources.pcm import check_rate, check_samples

EVIDENCE_STEPS = round(60 / channels.STEP_S)
HELD_S = 6.0  # of samples, so that a party's stream begins before its first word
SECOND_PARTY_S = 3.0  # of evidence, before a channel is taken for another party; that cannot be undone
LOOK_S = 0.5


def check_channel(channel: int, count: int) -> None:
    if not 0 <= channel < count:
        raise WhovoxError(f"it has no channel {channel}: its channels are 0 to {count - 1}")


def measure(rate: int, samples: Floats) -> Floats:
    check_rate(rate)
    check_samples(samples)
    return channels.loudness(samples, rate)


class Streams:
    """A stream for each of the channels that it is told to open."""

    def __init__(self, opening: Open) -> None:
        self.opening = opening
        self.feeds: dict[int, Feed] = {}

    def open(self, channel: int, start_s: float = 0.0) -> Open:
        stream, target = f"{self.opening.stream}.{channel}", self.opening.format.rate
        self.feeds[channel] = Feed(stream, target, target, round(start_s * target))
        return replace(self.opening, stream=stream, channel=channel)

    def blocks(self, rate: int, samples: Floats, muted: dict[int, Mask] | None = None) -> Iterator[Block]:
        """Of every open channel, or of those in `muted`, without the steps that it marks."""
        for channel in muted or self.feeds:
            if (feed := self.feeds[channel]).rate != rate:
                yield from feed.finish()
                feed = self.feeds[channel] = Feed(feed.stream, rate, self.opening.format.rate, feed.offset)
            mono = samples[:, min(channel, samples.shape[1] - 1)]
            yield feed.block(channels.silenced(mono, muted[channel]) if muted else mono)

    def close(self, error: str | None = None) -> Iterator[AnyMessage]:
        if not self.feeds:
            yield self.open(0)
        for feed in self.feeds.values():
            yield from () if error else feed.finish()
            yield Close(stream=feed.stream, error=error)


class Follower:
    """Audio that can be read only once: a channel gets its stream when a party of its own has been heard on it."""

    def __init__(self, opening: Open, channel: int | None = None) -> None:
        self._streams, self._channel = Streams(opening), channel
        self._levels: Floats | None = None
        self._held: deque[tuple[float, int, Floats]] = deque()  # the start, rate and samples of the latest blocks
        self._next_look = 0.0
        self._suspected: list[int] = []
        self.now_s = 0.0

    def feed(self, rate: int, samples: Floats) -> Iterator[AnyMessage]:
        start, self.now_s = self.now_s, self.now_s + len(samples) / rate
        if self._channel is None and samples.shape[1] > 1:
            yield from self._follow(start, rate, samples)
            return
        if not self._streams.feeds:
            check_channel(self._channel or 0, samples.shape[1])
            yield self._streams.open(self._channel or 0, start)
        yield from self._streams.blocks(rate, samples)

    def gap(self, seconds: float, cause: str) -> Iterator[AnyMessage]:
        """Audio was lost here."""
        streams, start, target = self._streams, self.now_s, self._streams.opening.format.rate
        yield from self._look(last=True)
        self.now_s += seconds
        self._held.clear()
        for channel, feed in streams.feeds.items():
            yield from feed.finish()
            yield Gap(stream=feed.stream, start=round(start, 2), end=round(self.now_s, 2), cause=cause)
            streams.feeds[channel] = Feed(feed.stream, feed.rate, target, round(self.now_s * target))

    def close(self, error: str | None = None) -> Iterator[AnyMessage]:
        yield from () if error else self._look(last=True)
        yield from self._streams.close(error)

    def _follow(self, start: float, rate: int, samples: Floats) -> Iterator[AnyMessage]:
        levels = measure(rate, samples)
        if self._levels is not None and len(self._levels) == len(levels):
            levels = np.concatenate([self._levels[..., -EVIDENCE_STEPS:], levels], axis=2)
        else:
            self._held.clear()
        self._levels = levels
        self._held.append((start, rate, samples))
        while self._held[0][0] < start - HELD_S:
            self._held.popleft()
        yield from self._send([self._held[-1]], list(self._streams.feeds))
        if self.now_s >= self._next_look:
            self._next_look = self.now_s + LOOK_S
            yield from self._look()

    def _look(self, last: bool = False) -> Iterator[AnyMessage]:
        feeds, levels = self._streams.feeds, self._levels
        if levels is None or not self._held or len(feeds) >= len(levels):
            return
        new = [group[0] for group in channels.parties(levels) if feeds.keys().isdisjoint(group)]
        if not last:  # the first instant of a word says little, so two looks must agree
            new, self._suspected = [channel for channel in new if channel in self._suspected], new
            if levels.shape[2] * channels.STEP_S < SECOND_PARTY_S:
                new = [] if feeds else new[:1]
        yield from (self._streams.open(channel, self._held[0][0]) for channel in new)
        yield from self._send(self._held, new)

    def _send(self, held: Iterable[tuple[float, int, Floats]], chosen: list[int]) -> Iterator[Block]:
        """The latest blocks, for some of the open channels."""
        if not chosen or self._levels is None:
            return
        followed = np.minimum(list(self._streams.feeds), len(self._levels) - 1)
        echoes = dict(zip(self._streams.feeds, channels.echoes(self._levels[followed]), strict=True))
        counts = [channels.steps_in(len(samples), rate) for _, rate, samples in held]
        at = self._levels.shape[2] - sum(counts)
        for (_, rate, samples), count in zip(held, counts, strict=True):
            yield from self._streams.blocks(rate, samples, {each: echoes[each][at : at + count] for each in chosen})
            at += count
