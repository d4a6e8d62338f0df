"""A proxy between Home Assistant and its speech-to-text service, which adds the speaker to each transcript."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Annotated, Any

import numpy as np

from whovox.bus.messages import AnyMessage, Close, Open, Verdict
from whovox.models.errors import UsageError, WhovoxError
from whovox.stages.base import option
from whovox.stages.sources import listening
from whovox.stages.sources.base import Source
from whovox.stages.sources.files import Audio, Blocks
from whovox.stages.sources.pcm import MOST_CHANNELS, check_rate, to_floats
from whovox.stages.sources.wyoming_events import LONGEST_PART, Event, read_event

MOST_CONNECTIONS = 64
MOST_UNANSWERED = 16  # requests; beyond that, transcripts go through without a speaker
MOST_AUDIO = 2_000_000  # bytes of a request that are identified: a minute, as Home Assistant sends it
GREETING_S = 10  # for a client's first event, and for the upstream to accept
IDLE_S = 300
NAME = "{speaker}"

log = logging.getLogger(__name__)


class Request:
    """The audio of one utterance, and in time its verdict."""

    def __init__(self) -> None:
        self._audio = bytearray()
        self._layout: tuple[Any, ...] = (16_000, 2, 1)
        self.submitted = False
        self.verdict: Verdict | None = None
        self.answered = asyncio.Event()

    def add(self, chunk: Event) -> None:
        layout = tuple(chunk.data.get(key) for key in ("rate", "width", "channels"))
        if not self._audio:
            self._layout = layout
        if layout == self._layout:
            self._audio += chunk.payload[: MOST_AUDIO - len(self._audio)]

    def read(self) -> Blocks:
        rate, width, channels = self._layout
        if {*map(type, self._layout)} != {int} or width not in (2, 4) or not 0 < channels <= MOST_CHANNELS:
            raise WhovoxError("its audio is not 16-bit or 32-bit PCM with a stated rate and channels")
        check_rate(rate)
        samples = np.frombuffer(self._audio, f"<i{width}", len(self._audio) // (width * channels) * channels)
        return Audio.of_array(to_floats(samples).reshape(-1, channels), rate).read()


class Wyoming(Source):
    """`wyoming://[HOST]:PORT`: stands in for a speech-to-text service, and says who spoke each transcript."""

    class Config(Source.Config, frozen=True):
        upstream: Annotated[str, option("the speech-to-text service, tcp://HOST:PORT")] = ""
        prefix: Annotated[str, option(f"put before the text when the speaker is known, such as '{NAME}:'")] = ""
        wait_s: Annotated[float, option("the longest that a transcript waits for its speaker", ge=0, le=60)] = 0.5

    config: Config
    serves = hears = True

    def __init__(self, config: Any, location: str, rate: int) -> None:
        super().__init__(config, location, rate)
        listening.address(location, "wyoming")
        if not config.upstream:
            raise UsageError("name the speech-to-text service with --set capture.upstream=tcp://HOST:PORT")
        if config.prefix and NAME not in config.prefix:
            raise UsageError(f"capture.prefix needs {NAME} in it, as in '{NAME}:'")
        self._upstream = listening.address(config.upstream, "tcp")
        self._submitted: SimpleQueue[tuple[str, Request]] = SimpleQueue()
        self._unanswered: dict[str, Request] = {}
        self._numbers, self._connections = count(), set[asyncio.StreamWriter]()

    def read(self) -> Iterator[AnyMessage]:
        # The proxy has a thread of its own, so that transcripts never wait for the stages.
        listener = listening.listen(self.location, "wyoming", socket.SOCK_STREAM)
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, sock=listener, limit=LONGEST_PART)
        )
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        while True:
            with suppress(Empty):
                number, request = self._submitted.get(timeout=0.5)  # Windows cannot interrupt an endless wait
                opening = Open(stream=number, format=self.format, source=self.location, whole=True)
                yield from Audio(request.read).streams(opening)

    def hear(self, message: Verdict | Close) -> None:
        self._loop.call_soon_threadsafe(self._answer, message)

    def _answer(self, message: Verdict | Close) -> None:
        number = message.stream.partition(".")[0]
        if number in self._unanswered and (isinstance(message, Close) or message.final):
            request = self._unanswered.pop(number)
            if isinstance(message, Close):
                status: Any = "error" if message.error else "insufficient_speech"
                message = Verdict(stream=message.stream, source=self.location, status=status)
            request.verdict = message
            request.answered.set()

    def _submit(self, request: Request) -> None:
        if not request.submitted and len(self._unanswered) < MOST_UNANSWERED:
            number = str(next(self._numbers))
            self._unanswered[number] = request
            self._submitted.put((number, request))
        elif not request.submitted:
            request.answered.set()
        request.submitted = True

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self._connections.add(to_client)
        try:
            if len(self._connections) > MOST_CONNECTIONS:
                raise ValueError(f"{MOST_CONNECTIONS} connections are open already")
            # Only a client that speaks Wyoming is put through.
            if first := await asyncio.wait_for(read_event(client), GREETING_S):
                await self._put_through(first, client, to_client)
        except (ValueError, OSError) as fault:
            log.warning("Closed a Wyoming connection: %s", str(fault)[:200] or "it was idle for too long")
        finally:
            self._connections.remove(to_client)
            to_client.close()

    async def _put_through(self, first: Event, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        try:
            connecting = asyncio.open_connection(*self._upstream, limit=LONGEST_PART)
            service, to_service = await asyncio.wait_for(connecting, GREETING_S)
        except OSError as error:
            text = f"the speech-to-text service at {self.config.upstream} does not answer"
            await _send(to_client, Event("error", {"text": text, "code": "upstream-unreachable"}))
            raise OSError(text) from error
        requests: list[Request] = []  # those without a transcript yet, oldest first
        asking = asyncio.create_task(self._pass_requests(first, client, to_service, requests))
        with closing(to_service):
            try:
                while event := await asyncio.wait_for(read_event(service), IDLE_S):
                    if event.type == "transcript":
                        event = self._named(event, await self._verdict(requests.pop(0)) if requests else None)
                    elif event.type == "error":
                        del requests[:1]
                    await _send(to_client, event)
            finally:
                asking.cancel()

    async def _pass_requests(
        self, event: Event | None, client: asyncio.StreamReader, service: asyncio.StreamWriter, requests: list[Request]
    ) -> None:
        request: Request | None = None
        try:
            while event:
                if event.type == "audio-start" or (event.type == "audio-chunk" and request is None):
                    requests[:] = [*(each for each in requests if each.submitted), request := Request()][-2:]
                if request and event.type == "audio-chunk" and not request.submitted:
                    request.add(event)
                elif request and event.type == "audio-stop":
                    self._submit(request)
                    request = None
                await _send(service, event)
                event = await read_event(client)
            service.write_eof()  # the client may still be waiting for its transcript
        except (ValueError, OSError) as fault:
            log.warning("Closed a Wyoming connection: %s", str(fault)[:200])
            service.close()

    async def _verdict(self, request: Request) -> Verdict | None:
        self._submit(request)  # a service may answer before the audio has stopped
        with suppress(TimeoutError):
            await asyncio.wait_for(request.answered.wait(), self.config.wait_s)
        return request.verdict

    def _named(self, transcript: Event, verdict: Verdict | None) -> Event:
        """These keys are always set, so that none is left over from an earlier turn of the conversation."""
        data, speaker = dict(transcript.data), verdict and verdict.speaker
        data["context"] = (data["context"] if isinstance(data.get("context"), dict) else {}) | {
            "speaker": speaker,
            "speaker_status": verdict.status if verdict else "error",
            "speaker_confidence": verdict and verdict.confidence,
        }
        if isinstance(speaker, str) and self.config.prefix and (text := str(data.get("text") or "").strip()):
            data["text"] = f"{self.config.prefix.strip().replace(NAME, speaker)} {text}"
        return transcript._replace(data=data)


async def _send(writer: asyncio.StreamWriter, event: Event) -> None:
    writer.write(event.encode())
    await asyncio.wait_for(writer.drain(), IDLE_S)
