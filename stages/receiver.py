"""The server's end of the link: packets back into the frames of a segment."""

from collections.abc import Callable

import numpy as np

from whovox.bus.messages import Block, Format, Packet
from whovox.models.arrays import Floats, Ints, Mask
from whovox.models.codec import PACKET_FRAMES, Codec
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.speech import Speech
from whovox.stages.base import Context

MOST_FRAMES = 120_000  # in a segment: twenty minutes, beyond anything that vad gives


class Receiver:
    def __init__(self, format: Format, context: Context) -> None:
        background = context.background
        if format.front_end != background.front_end:
            raise UsageError(f"the stream's front end is {format.front_end}, and here it is {background.front_end}")
        self._columns, self._wide = format.columns, background.wide
        self._codec: Callable[[], Codec] | None = None
        if format.kind == "packets":
            name = format.quantizer.partition(":")[0]
            if name not in ("transform", "split-vq"):
                raise UsageError(f"there is no decoder for the quantizer {format.quantizer!r}")
            if (here := context.shared(("id", name), lambda: background.quantizer_id(name))) != format.quantizer:
                raise UsageError(f"the stream's quantizer is {format.quantizer}, and here it is {here}")
            self._codec = lambda: context.shared(("decoder", name), lambda: background.codec(name))
        self.clear()

    def clear(self) -> None:
        self._frames: list[Floats] = [np.empty((0, self._columns), np.float32)]
        self._masks: list[Mask] = [np.empty(0, bool)]
        self._offsets: list[Ints] = [np.empty(0, int)]
        self.count = 0

    def add(self, message: Block | Packet) -> None:
        frames, mask = self._decode(message) if isinstance(message, Packet) else (message.data, message.speech)
        mask = np.ones(len(frames), bool) if mask is None else mask.astype(bool, copy=False)
        if frames.shape != (len(mask), self._columns) or mask.ndim != 1 or not np.isfinite(frames).all():
            raise WhovoxError(f"frames must be finite and have {self._columns} columns and a speech mark each")
        self.count += len(frames)
        if self.count > MOST_FRAMES:
            raise WhovoxError(f"a segment may have {MOST_FRAMES} frames at most")
        self._frames.append(frames.astype(np.float32, copy=False))
        self._masks.append(mask)
        self._offsets.append(message.offset + np.arange(len(frames)))

    def speech(self) -> Speech:
        self._frames, self._masks = [np.concatenate(self._frames)], [np.concatenate(self._masks)]
        return Speech(self._frames[0], self._masks[0], self._wide)

    def offsets(self) -> Ints:
        """Where in the stream each frame lies. An utterance leaves out pauses, so they may jump."""
        self._offsets = [np.concatenate(self._offsets)]
        return self._offsets[0]

    def _decode(self, packet: Packet) -> tuple[Floats, Mask]:
        if self._codec is None or not 0 <= packet.frames <= min(PACKET_FRAMES, 8 * len(packet.speech)):
            raise WhovoxError(f"a packet needs a quantizer, at most {PACKET_FRAMES} frames and a speech mark for each")
        mask = packet.marks
        frames = self._codec().decode(packet.payload, mask) if packet.frames else self._frames[0][:0]
        return frames, mask[: len(frames)]
