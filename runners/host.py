"""Runs one slot for any number of streams. Every runner is built on this, so they all give the same results."""

import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Close, Format, Gap, Open, ends_segment, is_interim
from whovox.models.errors import UsageError, WhovoxError, explain
from whovox.runners.pipeline import Filled
from whovox.runners.process import one_thread
from whovox.stages.base import Context, Stage

log = logging.getLogger(__name__)


class Host:
    def __init__(self, filled: Filled, context: Context) -> None:
        self.filled, self._context = filled, context
        self._stages: dict[str, Stage] = {}
        self._open_segments: dict[str, int | None] = {}

    def probe(self, format: Format) -> Stage:
        """A stage for no stream in particular, to see whether it fits and what it gives."""
        try:
            return self._make(Open(stream="", format=format))
        except Exception as error:
            raise UsageError(f"{self.filled} does not fit: {explain(error)}") from error

    def prepare(self, format: Format) -> None:
        stage = self.probe(format)
        try:
            stage.prepare()
        except Exception as error:
            raise WhovoxError(f"{self.filled} failed: {explain(error)}") from error

    def handle(self, message: AnyMessage, hurried: bool = False) -> list[AnyMessage]:
        """A stage that raises costs its own stream, which is closed with the error, and no other."""
        outputs: list[AnyMessage] = []
        if not (hurried and is_interim(message)):
            self._collect(outputs, message.stream, self._handle(message, hurried))
        return outputs

    def release(self, stream: str) -> list[AnyMessage]:
        """Flush a stream that goes on in another process."""
        outputs: list[AnyMessage] = []
        self._collect(outputs, stream, self._finish(stream))
        return outputs

    def _collect(self, outputs: list[AnyMessage], stream: str, work: Iterable[AnyMessage]) -> None:
        try:
            outputs.extend(work)
        except Exception as error:
            if not isinstance(error, WhovoxError):
                log.debug("%s failed", self.filled, exc_info=True)
            self._forget(stream)
            outputs.append(Close(stream=stream, error=f"{self.filled} failed: {explain(error)}"))

    def _handle(self, message: AnyMessage, hurried: bool) -> Iterator[AnyMessage]:
        stream, stage = message.stream, self._stages.get(message.stream)
        if isinstance(message, Open):
            if stage is None or message.format != stage.format:
                yield from self._finish(stream)
                stage = self._stages[stream] = self._make(message)
                yield replace(message, format=stage.output)
        elif stage is None:
            if isinstance(message, Close) and message.error:
                yield message  # an earlier slot refused the stream, so this one never saw it open
        elif isinstance(message, Close):
            if message.error and stage.opening.whole:
                self._forget(stream)  # no verdict on part of an utterance
            yield from self._finish(stream)
            yield message
        elif isinstance(message, Gap):
            yield from self._finish(stream)
            self._stages[stream] = self._make(stage.opening)
            yield message
        else:
            segment = getattr(message, "segment", None)
            if self._open_segments.get(stream) not in (None, segment):
                yield from stage.flush()  # the segment's end was lost with a process or by a tap
            self._open_segments[stream] = None if ends_segment(message) else segment
            stage.hurried = hurried
            yield from stage.process(message)

    def _make(self, opening: Open) -> Stage:
        takes = self.filled.stage.takes
        if opening.format.kind not in takes:
            raise UsageError(f"it takes {' or '.join(takes)}, and is given {opening.format.kind}")
        stage: Stage = self.filled.stage(self.filled.config, opening, self._context)
        return stage

    def _finish(self, stream: str) -> Iterator[AnyMessage]:
        if stage := self._forget(stream):
            yield from stage.flush()

    def _forget(self, stream: str) -> Stage | None:
        self._open_segments.pop(stream, None)
        return self._stages.pop(stream, None)


class Chain:
    """Several slots in one process."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._hosts = list(hosts)

    def feed(self, message: AnyMessage) -> list[AnyMessage]:
        messages = [message]
        with one_thread():
            for host in self._hosts:
                # Of input that comes all at once, only the newest is worth an interim result.
                newest = len(messages) - 1
                messages = [output for at, each in enumerate(messages) for output in host.handle(each, at < newest)]
        return messages

    def run(self, messages: Iterable[AnyMessage]) -> Iterator[AnyMessage]:
        for message in messages:
            yield from self.feed(message)
