"""Recorded audio: files, read in blocks, and arrays."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Close, Open
from whovox.models import channels
from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.stages.base import option
from whovox.stages.sources.base import Feed, Source

ARRAY_BLOCK = 1 << 17

Blocks = Iterable[tuple[int, Floats]]  # the rate, and samples shaped (count, channels)


class Audio(NamedTuple):
    """A recording that can be read from its start any number of times."""

    read: Callable[[], Blocks]

    @staticmethod
    def of_file(path: str | Path) -> "Audio":
        return Audio(lambda: _decoded(Path(path).open("rb")))

    @staticmethod
    def of_bytes(name: str, data: bytes) -> "Audio":
        def read() -> Blocks:
            file = io.BytesIO(data)
            file.name = name
            return _decoded(file)

        return Audio(read)

    @staticmethod
    def of_array(samples: Floats, rate: int) -> "Audio":
        return Audio(lambda: ((rate, samples[at : at + ARRAY_BLOCK]) for at in range(0, len(samples), ARRAY_BLOCK)))

    def parties(self, channel: int | None = None) -> tuple[dict[int, int], Blocks]:
        """For each party, the channel to report and the one to listen to; and the blocks to do that in."""
        blocks = iter(self.read())
        if (first := next(blocks, None)) is None:
            return {0: 0}, ()
        count = first[1].shape[1]
        if channel is not None and not 0 <= channel < count:
            raise WhovoxError(f"it has no channel {channel}: its channels are 0 to {count - 1}")
        if channel is not None or count == 1:
            return {channel or 0: channel or 0}, chain([first], blocks)
        # A party may first speak at the very end, so several channels take a pass of their own.
        alike = (block for block in chain([first], blocks) if block[1].shape[1] == count)
        with np.errstate(invalid="ignore", over="ignore"):
            loudness = np.concatenate([channels.envelopes(samples, rate) for rate, samples in alike])
        if not np.isfinite(loudness).all():
            raise WhovoxError("it has NaN or infinite samples")
        return channels.parties(loudness), self.read()

    def streams(self, opening: Open, channel: int | None = None) -> Iterator[AnyMessage]:
        """A stream for each party, or for `channel` alone. A fault closes them with an error."""
        openings: list[Open] = []
        error, target = None, opening.format.rate
        try:
            parties, blocks = self.parties(channel)
            openings = [replace(opening, stream=f"{opening.stream}.{party}", channel=party) for party in parties]
            yield from openings
            feeds = [Feed(each.stream, target, target) for each in openings]
            for rate, samples in blocks:
                if rate != feeds[0].rate:
                    yield from (block for feed in feeds for block in feed.finish())
                    feeds = [Feed(feed.stream, rate, target, feed.offset) for feed in feeds]
                for feed, column in zip(feeds, parties.values(), strict=True):
                    yield feed.block(samples[:, min(column, samples.shape[1] - 1)])
            yield from (block for feed in feeds for block in feed.finish())
        except (WhovoxError, OSError) as fault:
            error = blame(opening.source, fault)
            if not openings:
                openings = [opening]
                yield opening
        yield from (Close(stream=each.stream, error=error) for each in openings)


def _decoded(file: BinaryIO) -> Iterator[tuple[int, Floats]]:
    from whovox.stages.sources.decoding import decode

    with file:
        if not file.seekable():
            raise WhovoxError("it is a pipe: give `-` as the source to read standard input")
        if file.read(1):
            file.seek(0)
            yield from decode(file)


def file_duration(path: str) -> float | None:
    from whovox.stages.sources.decoding import open_audio

    with suppress(WhovoxError, OSError), Path(path).open("rb") as file, open_audio(file) as container:
        return container.duration / 1e6 if container.duration else None
    return None


def blame(name: str, fault: WhovoxError | OSError) -> str:
    return f"{name}: {fault.strerror if isinstance(fault, OSError) else fault}"


def printable(path: str | Path) -> str:
    """A path as text that can be sent and stored, even if its bytes are not UTF-8."""
    return str(path).encode(errors="backslashreplace").decode()


class Files(Source):
    """An audio or video file. Channels with different parties each get a stream."""

    class Config(Source.Config, frozen=True):
        channel: Annotated[int | None, option("the only channel to use, from 0")] = None

    config: Config

    def read(self) -> Iterator[AnyMessage]:
        opening = Open(stream="0", format=self.format, source=printable(self.location))
        return Audio.of_file(self.location).streams(opening, self.config.channel)

    def duration(self) -> float | None:
        return file_duration(self.location)
