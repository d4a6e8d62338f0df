"""Turns what leaves the last slot into verdicts, so that no stream ends, fails or loses audio without one."""

from collections.abc import Iterable, Iterator
from typing import Any

from whovox.bus.messages import AnyMessage, Close, Gap, Open, Verdict


class Outcomes:
    def __init__(self) -> None:
        self._openings: dict[str, Open] = {}
        self._answered: set[str] = set()

    def of(self, messages: Iterable[AnyMessage]) -> Iterator[Verdict]:
        for message in messages:
            match message:
                case Open():
                    self._openings[message.stream] = message
                case Verdict():
                    self._answered.add(message.stream)
                    yield message
                case Gap(start=start, end=end):
                    error = f"{end - start:.1f} s of audio were lost: {message.cause}"
                    yield self._verdict(message, status="error", error=error, gap=True, start=start, end=end)
                case Close():
                    if message.error:
                        yield self._verdict(message, status="error", error=message.error)
                    elif message.stream not in self._answered:
                        yield self._verdict(message, status="insufficient_speech")
                    self._openings.pop(message.stream, None)
                    self._answered.discard(message.stream)

    def _verdict(self, message: AnyMessage, **fields: Any) -> Verdict:
        opening = self._openings.get(message.stream)
        source, channel = (opening.source, opening.channel) if opening else ("", 0)
        return Verdict(stream=message.stream, source=source, channel=channel, **fields)
