"""A recorded tap, replayed into the slot after the one that was tapped."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whovox.bus import recording
from whovox.bus.codec import WireError
from whovox.bus.messages import AnyMessage, Close, Open
from whovox.models.errors import WhovoxError
from whovox.stages.sources.base import Source

_MADE_BY = {"samples": "capture", "frames": "mfcc", "segments": "vad", "packets": "quantize"}
_MADE_BY |= {"rankings": "identify", "verdicts": "decide"}


class Recorded(Source):
    """A file written by `whovox tap SLOT --record`."""

    def __init__(self, config: Any, location: str, rate: int) -> None:
        super().__init__(config, location, rate)
        opening = next((message for message in self._messages() if isinstance(message, Open)), None)
        if opening is None:
            raise WhovoxError(f"{location}: the recording has no stream in it")
        self.format, self.after = opening.format, _MADE_BY[opening.format.kind]
        if self.after == "identify" and not any(getattr(each, "data", None) is not None for each in self._messages()):
            self.after = "adapt"  # which gives rankings too, but without their frames

    def read(self) -> Iterator[AnyMessage]:
        running: set[str] = set()
        for message in self._messages():
            if isinstance(message, Open):
                running.add(message.stream)
                yield replace(message, live=False)
            elif message.stream in running:
                yield message
                if isinstance(message, Close):
                    running.remove(message.stream)
        yield from (Close(stream=stream) for stream in sorted(running))

    def _messages(self) -> Iterator[AnyMessage]:
        try:
            yield from recording.read(Path(self.location))
        except WireError as error:
            raise WhovoxError(f"{self.location}: the recording is damaged: {error}") from error
