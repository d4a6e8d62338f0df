"""Recorded audio: files, read in blocks, and arrays."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import numpy as np

from whovox.bus.messages import AnyMessage, Open
from whovox.models import channels
from whovox.models.arrays import Floats, Mask
from whovox.models.errors import WhovoxError
from whovox.stages.base import option
from whovox.stages.sources.base import Source
from whovox.stages.sources.parties import Streams, check_channel, measure
from whovox.stages.sources.pcm import BLOCK_S

Blocks = Iterable[tuple[int, Floats]]  # the rate, and samples shaped (count, channels)


class Audio(NamedTuple):
    """A recording that can be read from its start any number of times."""

    read: Callable[[], Blocks]

    @staticmethod
    def of_file(path: str | Path) -> "Audio":
        return Audio(lambda: _decoded(Path(path).open("rb"), printable(path)))

    @staticmethod
    def of_descriptor(name: str, descriptor: int) -> "Audio":
        return Audio(lambda: _decoded(io.FileIO(descriptor, closefd=False), name))

    @staticmethod
    def of_bytes(name: str, data: bytes) -> "Audio":
        def read() -> Blocks:
            file = io.BytesIO(data)
            file.name = name
            return _decoded(file, name)

        return Audio(read)

    @staticmethod
    def of_array(samples: Floats, rate: int) -> "Audio":
        size = max(1, round(BLOCK_S * rate))
        return Audio(lambda: ((rate, samples[at : at + size]) for at in range(0, len(samples), size)))

    def parties(self, channel: int | None = None) -> tuple[dict[int, Mask], Blocks]:
        """The channel of each party, with the steps in which it only echoes another; and the blocks to hear them in."""
        blocks, no_echo = iter(self.read()), np.zeros(0, bool)
        if (first := next(blocks, None)) is None:
            return {0: no_echo}, ()
        count = first[1].shape[1]
        check_channel(channel or 0, count)
        if count == 1:
            return {0: no_echo}, chain([first], blocks)
        # A party may first speak at the very end, so several channels take a pass of their own.
        columns, measured = np.arange(count), (measure(*block) for block in chain([first], blocks))
        levels = np.concatenate([each[np.minimum(columns, len(each) - 1)] for each in measured], axis=2)
        groups = channels.parties(levels) or [[int(levels.sum(axis=(1, 2)).argmax())]]
        best = [channel if channel is not None and channel in group else group[0] for group in groups]
        echoes = dict(zip(best, channels.echoes(levels[best]), strict=True))
        return echoes if channel is None else {channel: echoes.get(channel, no_echo)}, self.read()

    def streams(self, opening: Open, channel: int | None = None) -> Iterator[AnyMessage]:
        """A stream for each party, or for `channel` alone. A fault closes them with an error."""
        streams, error, at = Streams(opening), None, 0
        try:
            echoes, blocks = self.parties(channel)
            yield from map(streams.open, echoes)
            for rate, samples in blocks:
                start, at = at, at + channels.steps_in(len(samples), rate)
                yield from streams.blocks(rate, samples, {each: muted[start:at] for each, muted in echoes.items()})
        except (WhovoxError, OSError) as fault:
            error = blame(opening.source, fault)
        yield from streams.close(error)


def _decoded(file: BinaryIO, name: str) -> Iterator[tuple[int, Floats]]:
    from whovox.stages.sources.decoding import decode

    with file:
        if not file.seekable():
            raise WhovoxError("it is a pipe: give `-` as the source to read standard input")
        if head := _head(file):
            yield from decode(file, head, name)


def _head(file: BinaryIO) -> bytes:
    from whovox.stages.sources.decoding import HEAD

    file.seek(0)
    head = file.read(HEAD)
    file.seek(0)
    return head


def file_duration(path: str) -> float | None:
    from whovox.stages.sources.decoding import open_audio

    if Path(path).is_file():
        with suppress(WhovoxError, OSError), Path(path).open("rb") as file, open_audio(file, _head(file)) as container:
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
