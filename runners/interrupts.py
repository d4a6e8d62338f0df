"""Ctrl-C as a request to finish: the first one lets the last verdict through, the second stops at once."""

import signal
from collections.abc import Iterator
from typing import Any, Self

from whovox.bus.messages import AnyMessage, Close, Open

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    def __init__(self, at_once: bool = False) -> None:
        self.requested = False
        self._waiting = at_once  # while nothing is half done, an interrupt need not be put off

    def __enter__(self) -> Self:
        self._handlers = [signal.signal(number, self._handle) for number in SIGNALS]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(SIGNALS, self._handlers, strict=True):
            signal.signal(number, handler)

    def _handle(self, *_: Any) -> None:
        again, self.requested = self.requested, True
        if again or self._waiting:
            raise KeyboardInterrupt

    def until_requested(self, messages: Iterator[AnyMessage]) -> Iterator[AnyMessage]:
        """Read a source, which may block, and close its streams when it is time to finish."""
        streams: set[str] = set()
        while not self.requested:
            try:
                self._waiting = True
                message = next(messages)
                self._waiting = False
            except (StopIteration, KeyboardInterrupt):
                self._waiting = False
                break
            if isinstance(message, Open):
                streams.add(message.stream)
            elif isinstance(message, Close):
                streams.discard(message.stream)
            yield message
        yield from (Close(stream=stream) for stream in sorted(streams))
