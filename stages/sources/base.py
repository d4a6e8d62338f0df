"""The source contract."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import soxr
from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Block, Close, Format, Open, Verdict, end_time
from whovox.models.arrays import Floats
from whovox.stages.base import Options
from whovox.stages.sources.pcm import LIVE_BLOCK_S, check_rate, check_samples


class Source:
    """Fills the capture slot: opens any number of streams, each mono at the pipeline's rate."""

    class Config(Options, frozen=True):
        pass

    serves: ClassVar[bool] = False  # it goes on when one of its streams fails
    hears: ClassVar[bool] = False  # it wants `hear` to be called

    def __init__(self, config: Any, location: str, rate: int) -> None:
        """Opens nothing yet: this also runs merely to check a pipeline."""
        self.config, self.location = config, location
        self.format = Format("samples", rate)
        self.after = "capture"  # the slot whose output this source gives

    def read(self) -> Iterator[AnyMessage]:
        """An Open, blocks and a Close for each stream. It may block, and may be abandoned at any message."""
        raise NotImplementedError

    def hear(self, message: Verdict | Close) -> None:
        """Told each verdict, and each Close once its stream has had them all; perhaps from another thread."""

    def duration(self) -> float | None:
        """Seconds of audio, where that is known beforehand."""
        return None


class Feed:
    """Turns one channel's samples, at any rate, into blocks at the pipeline's."""

    def __init__(self, stream: str, rate: int, target: int, offset: int = 0) -> None:
        check_rate(rate)
        self.stream, self.rate, self.offset = stream, rate, offset
        self._resampler = soxr.ResampleStream(rate, target, 1) if rate != target else None

    def block(self, samples: Floats, last: bool = False) -> Block:
        check_samples(samples)
        samples = np.ascontiguousarray(samples, np.float32)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        self.offset += len(samples)
        return Block(stream=self.stream, offset=self.offset - len(samples), data=samples)

    def finish(self) -> list[Block]:
        """What the resampler still holds."""
        return [self.block(np.empty(0, np.float32), last=True)] if self._resampler else []


def paced(messages: Iterable[AnyMessage]) -> Iterator[AnyMessage]:
    """Give each message when it would have come had the audio been live."""
    formats: dict[str, Format] = {}
    origin: float | None = None
    for message in _in_small_blocks(messages):
        if isinstance(message, Open):
            formats[message.stream] = message.format
            message = replace(message, live=True)
        elif (due := end_time(message, formats[message.stream])) is not None:
            origin = time.monotonic() - due if origin is None else origin
            time.sleep(max(0, origin + due - time.monotonic()))
        yield message


def _in_small_blocks(messages: Iterable[AnyMessage]) -> Iterator[AnyMessage]:
    """Cut blocks of samples up, keeping the channels of a file abreast."""
    sizes: dict[str, int] = {}
    abreast: dict[str, Block] = {}
    for message in messages:
        is_samples = isinstance(message, Block) and message.stream in sizes
        if not is_samples or message.stream in abreast:
            pieces = [
                replace(block, offset=block.offset + at, data=block.data[at : at + sizes[stream]])
                for stream, block in abreast.items()
                for at in range(0, len(block.data), sizes[stream])
            ]
            yield from sorted(pieces, key=lambda piece: piece.offset)
            abreast.clear()
        if isinstance(message, Open) and message.format.kind == "samples":
            sizes[message.stream] = round(LIVE_BLOCK_S * message.format.rate)
        if isinstance(message, Block) and is_samples:
            abreast[message.stream] = message
        else:
            yield message
