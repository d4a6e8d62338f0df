"""The quantize slot: compresses segments for the link."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Block, Packet
from whovox.models.codec import PACKET_FRAMES, Codec, packets
from whovox.models.errors import UsageError
from whovox.models.speech import FRAME_S
from whovox.stages.base import Stage, option


class Quantizer(Stage):
    """Cuts a segment into packets of 48 frames, counted from its start, so that blocks leave no trace."""

    takes, gives = ("segments",), "packets"
    name: ClassVar[str]

    def setup(self) -> None:
        identity = self.context.shared(("id", self.name), lambda: self.context.background.quantizer_id(self.name))
        self.output = replace(self.output, quantizer=identity)
        self._held: Block | None = None

    def load_codec(self) -> Codec:
        return self.context.background.codec(self.name)

    @property
    def codec(self) -> Codec:
        return self.context.shared((self.name, self.config), self.load_codec)

    def prepare(self) -> None:
        _ = self.codec

    def process(self, block: Block) -> Iterator[Packet]:
        if (held := self._held) and held.offset + len(held.data) == block.offset:
            speech = np.concatenate([_marks(held), _marks(block)])
            block = replace(held, data=np.concatenate([held.data, block.data]), speech=speech, last=block.last)
        elif held:
            yield from self._packets(held, len(held.data))
        full = len(block.data) - len(block.data) % PACKET_FRAMES
        yield from self._packets(block, full)
        self._held = replace(block, offset=block.offset + full, data=block.data[full:], speech=_marks(block)[full:])
        if block.last:
            yield from self.flush()

    def flush(self) -> Iterator[Packet]:
        if held := self._held:
            self._held = None
            [packet] = self._packets(held, len(held.data)) or [_packet(held, slice(0, 0), b"")]
            yield replace(packet, last=True)

    def _packets(self, block: Block, frames: int) -> list[Packet]:
        payloads = self.codec.encode(block.data[:frames], _marks(block)[:frames]) if frames else []
        return [_packet(block, rows, payload) for rows, payload in zip(packets(frames), payloads, strict=True)]


def _packet(block: Block, rows: slice, payload: bytes) -> Packet:
    speech = _marks(block)[rows]
    return Packet(
        stream=block.stream,
        offset=block.offset + rows.start,
        frames=len(speech),
        payload=payload,
        speech=np.packbits(speech).tobytes(),
        segment=block.segment or 0,
    )


def _marks(block: Block) -> np.ndarray:
    return np.ones(len(block.data), bool) if block.speech is None else block.speech


class Transform(Quantizer):
    """A transform code over time and frequency, for any front end."""

    class Config(Stage.Config, frozen=True):
        bit_rate: Annotated[int, option("bits a second at most, speech marks included", ge=1700, le=32000)] = 4800

    config: Config
    name = "transform"

    def load_codec(self) -> Codec:
        return self.context.background.codec(self.name, bits_per_frame=self.config.bit_rate * FRAME_S - 1)


class SplitVq(Quantizer):
    """Split VQ of ETSI frames at 44 bits, in the frame pairs of RFC 3557."""

    name = "split-vq"

    def setup(self) -> None:
        if not self.format.front_end.startswith("etsi") or self.format.columns != 14:
            raise UsageError(f"it takes the 12 cepstra of mfcc stage etsi, and is given {self.format.front_end}")
        super().setup()


class Unquantized(Stage):
    """Passes frames on as they are."""

    takes, gives = ("segments",), "segments"

    def process(self, block: Block) -> Iterator[Block]:
        yield replace(block)
