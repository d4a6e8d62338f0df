"""Tapped messages as the events that the page draws."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from whovox.bus import taps
from whovox.bus.messages import AnyMessage, Block, Close, Format, Gap, Open, Packet, Verdict
from whovox.models import etsi, fbank
from whovox.models.arrays import Floats
from whovox.models.background import Background
from whovox.models.codec import Codec
from whovox.models.errors import WhovoxError
from whovox.runners.running import STATUS_TOPIC, Connection, ProcessStatus

MOST_STREAMS = 12  # drawn at once; a busy server has more than a page can show

Event = dict[str, Any]


def follow(connection: Connection) -> Iterator[Event]:
    """Until the pipeline ends."""
    # A server has no front end of its own, so there the picture comes from what the terminals send.
    picture = next((slot for slot in ("mfcc", "vad", "quantize") if slot in connection.slots), None)
    marks = next((slot for slot in ("vad", "quantize") if slot in connection.slots), None)
    topics = {slot: AnyMessage for slot in (picture, marks, "decide") if slot}
    streams: dict[str, _Stream] = {}
    for topic, missed, body in taps.listen(connection.taps, {STATUS_TOPIC: list[ProcessStatus], **topics}):
        if missed:
            yield {"type": "missed", "count": missed}
        if topic == STATUS_TOPIC and body:
            yield {"type": "status", "processes": msgspec.to_builtins(body)}
        elif isinstance(body, Open) and topic == (picture or "decide"):
            if body.stream in streams or len(streams) < MOST_STREAMS:
                streams[body.stream] = _Stream(body.format)
                yield {"type": "open", "stream": body.stream, "source": body.source, "channel": body.channel}
        elif isinstance(body, Verdict):
            yield {"type": "verdict", "stream": body.stream, **body.as_dict()}
        elif isinstance(body, Gap) and topic == picture:
            yield {"type": "gap", "stream": body.stream, "start": body.start, "end": body.end}
        elif isinstance(body, Close) and topic == picture and body.stream in streams:
            del streams[body.stream]
            yield {"type": "close", "stream": body.stream}
        elif isinstance(body, Block | Packet) and (stream := streams.get(body.stream)):
            yield stream.draw(body, topic == picture, topic == marks)


class _Stream:
    def __init__(self, format: Format) -> None:
        self._format = format
        self._codec: Codec | None = None
        if format.quantizer:
            background, name = Background(format.front_end), format.quantizer.partition(":")[0]
            with suppress(WhovoxError):  # a user's own quantizer leaves the speech marks without a picture
                self._codec = background.codec(name) if background.quantizer_id(name) == format.quantizer else None

    def draw(self, message: Block | Packet, with_picture: bool, with_marks: bool) -> Event:
        event: Event = {"type": "frames", "stream": message.stream, "offset": message.offset}
        frames, speech = (message.data, message.speech) if isinstance(message, Block) else self._unpack(message)
        if with_marks and speech is not None:
            event["speech"] = _base64(speech)
        if with_picture and frames is not None and frames.ndim == 2:
            decibels = self._decibels(frames)
            event |= {"bands": decibels.shape[1], "decibels": _base64(np.clip(decibels + 64, 1, 255))}
        return event

    def _unpack(self, packet: Packet) -> tuple[Floats | None, np.ndarray]:
        speech = packet.marks
        with suppress(ValueError):
            return self._codec.decode(packet.payload, speech) if self._codec and packet.frames else None, speech
        return None, speech

    def _decibels(self, frames: Floats) -> Floats:
        if self._format.front_end.startswith("wide"):
            return fbank.to_log_mel(frames) * 4.343
        if self._format.front_end.startswith("etsi"):
            return etsi.to_log_mel(frames) * 8.686
        return frames


def _base64(values: np.ndarray) -> str:
    return base64.b64encode(values.astype(np.uint8).tobytes()).decode()
