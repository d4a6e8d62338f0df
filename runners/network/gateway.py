"""A server's side of its terminals: lets their messages into the hub at a fair rate, and sends each its answers.

It keeps nothing that a terminal needs beyond one connection. After any fault, the terminal just sends again.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import count

import msgspec
from msgspec.structs import replace

from whovox.bus import link
from whovox.bus.door import Door, Limits, Peer
from whovox.bus.jobs import ABANDONED
from whovox.bus.link import End, Enrolled, Hello, News, Room, Start, Streamed, Upward
from whovox.bus.messages import AnyMessage, Close, Gap, Open, Verdict
from whovox.models.errors import explain
from whovox.runners.enrolment import Enrolment
from whovox.runners.hub import Hub
from whovox.runners.network.enroller import Enroller
from whovox.runners.network.intake import BreachError, Intake
from whovox.runners.network.keys import Keyring
from whovox.runners.outcomes import Outcomes
from whovox.runners.plan import mismatch

SHARE = 8  # one key's messages in the slots at once, which is all that another terminal can find ahead of its own
MOST_CANDIDATES = 5  # in a terminal's verdicts, so that no pipeline lists the gallery to it
REMEMBERED_STREAMS = 10_000  # whose verdicts are not printed again when a terminal sends a segment again
LIMITS = Limits(message=link.LARGEST_MESSAGE, unread=2 << 20, unsent=1000)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Call:
    peer: Peer
    run: bytes
    waiting: deque[Streamed] = field(default_factory=deque)
    streams: dict[int, Intake] = field(default_factory=dict)
    taken: int = 0  # messages that the terminal has not yet been given room for again
    strays: int = 0  # messages for streams that the server had closed


class Gateway:
    def __init__(self, hub: Hub, address: str, report: Callable[[str, Verdict], None]) -> None:
        """`report` gets every terminal's verdicts, with its name."""
        self._hub, self._report, self._keyring = hub, report, Keyring()
        self._format = hub.supervisor.plan.inputs["identify"]
        self._calls: dict[Peer, _Call] = {}
        self._due: dict[_Call, None] = {}  # those with messages waiting, in turn
        self._routes: dict[str, tuple[_Call, Intake]] = {}  # until the stream has left the hub
        self._intakes: defaultdict[str, set[Intake]] = defaultdict(set)  # the same streams, by key
        self._full: set[str] = set()  # keys at their share: counting again at every turn would deepen an overload
        self._enrolling: dict[str, tuple[_Call, Intake, Future[Enrolment]]] = {}  # by key
        self._serials: defaultdict[str, count[int]] = defaultdict(count)
        self._news: Callable[[str, bytes, int], News] = lru_cache(REMEMBERED_STREAMS)(lambda *_: News())
        self._outcomes, self._enroller = Outcomes(), Enroller()
        allowed = partial(self._keyring.holders, "identify")
        self.door = Door(hub.loop, address, self._keyring.secret(), allowed, LIMITS, Upward, self._take, self._leave)
        hub.on_progress = self._wake
        hub.loop.each_turn.append(self._pump)
        hub.loop.each_tick.append(self._finish_enrolments)

    def close(self) -> None:
        self.door.close()

    def deliver(self, messages: list[AnyMessage]) -> None:
        """Take the decide slot's output."""
        for message in messages:
            if route := self._routes.get(message.stream):
                self._answer(*route, message)

    def _take(self, peer: Peer, message: Upward) -> None:
        call = self._calls.get(peer)
        if isinstance(message, Hello) and not call:
            if misfit := mismatch(message.format, self._format):
                self.door.dismiss(peer, f"{misfit}; pair it again with the server's pipeline")
            else:
                log.info("%s has connected", peer.name)
                self._calls[peer] = _Call(peer, message.run)
                self.door.send(peer, Room(link.WINDOW))
        elif isinstance(message, Hello) or not call:
            self.door.dismiss(peer, "a connection starts with one Hello")
        elif len(call.waiting) + call.taken >= link.WINDOW:
            self.door.dismiss(peer, f"it sent more than the {link.WINDOW} messages that it had room for")
        else:
            call.waiting.append(message)
            self._due[call] = None

    def _leave(self, peer: Peer) -> None:
        if call := self._calls.pop(peer, None):
            log.info("%s has left", peer.name)
            call.waiting.clear()
            cut = [each for each in call.streams.values() if each.stream in self._routes and not each.ended]
            self._hub.feed([Close(stream=each.stream, error=ABANDONED) for each in cut])

    def _wake(self, stream: str) -> None:
        if route := self._routes.get(stream):
            self._full.discard(route[0].peer.key)

    def _pump(self) -> None:
        # Until every replica has loaded, the first would be given all the streams.
        for call in list(self._due) if self._hub.supervisor.started else ():
            if (key := call.peer.key) in self._full or key in self._enrolling:
                continue
            share = SHARE - sum(self._hub.backlog_of(each.stream) * each.weight for each in self._intakes[key])
            if share <= 0:
                self._full.add(key)
                continue
            messages: list[AnyMessage] = []
            try:
                while call.waiting and share > 0 and key not in self._enrolling:
                    call.taken += 1
                    for message in self._admit(call, call.waiting.popleft()):
                        messages.append(message)
                        share -= self._routes[message.stream][1].weight
            except BreachError as breach:
                self._hub.feed(messages)
                self.door.dismiss(call.peer, str(breach))
            else:
                self._hub.feed(messages)
            if call.taken >= link.WINDOW // 2:
                self.door.send(call.peer, Room(call.taken))
                call.taken = 0
            del self._due[call]
            if call.waiting:
                self._due[call] = None

    def _admit(self, call: _Call, message: Streamed) -> list[AnyMessage]:
        intake = self._open(call, message) if isinstance(message, Start) else call.streams.get(message.stream)
        if intake is None or intake.ended:
            call.strays += 1
            if call.strays > link.WINDOW:
                raise BreachError(f"stream {message.stream} is not open")
            return []
        converted = intake.convert(message)
        if intake.start.enrol is None:
            return [converted]
        intake.kept.append(converted)
        if isinstance(message, End):
            job = self._enroller.submit(self._hub.supervisor.plan, intake.start.enrol, call.peer.name, intake.kept)
            self._enrolling[call.peer.key] = call, intake, job
        return []

    def _open(self, call: _Call, start: Start) -> Intake:
        peer = call.peer
        if start.stream in call.streams:
            raise BreachError(f"stream {start.stream} is open already")
        if len(call.streams) >= link.MOST_STREAMS:
            raise BreachError(f"a terminal may have {link.MOST_STREAMS} streams at once")
        if start.enrol is not None and peer.key not in self._keyring.holders("enroll"):
            raise BreachError("its key has no right to enroll")
        stream = f"{peer.name}/{next(self._serials[peer.name])}"
        intake = call.streams[start.stream] = Intake(stream, start, self._format)
        if start.enrol is None:
            self._routes[stream] = call, intake
            self._intakes[peer.key].add(intake)
        return intake

    def _answer(self, call: _Call, intake: Intake, message: AnyMessage) -> None:
        peer, start, present = call.peer, intake.start, call.peer in self._calls
        if isinstance(message, Close):
            del self._routes[intake.stream], call.streams[start.stream]
            self._intakes[peer.key].discard(intake)
            if present and not intake.ended:  # a stage failed; what the terminal has sent since is not its fault
                call.strays = 0
                self._hub.feed([Close(stream=intake.stream)])
        if not isinstance(message, Verdict | Gap) or self._news(peer.key, call.run, start.stream).is_new(message):
            for verdict in self._outcomes.of([message]):
                answered_before = isinstance(message, Close) and not message.error and start.answered
                if verdict.error != ABANDONED and not answered_before:
                    self._report(peer.name, verdict)
        if isinstance(message, Verdict):
            start.answered = True
            message = replace(message, source="", candidates=message.candidates[:MOST_CANDIDATES])
        if present and not isinstance(message, Open):
            self.door.send(peer, replace(message, stream=str(start.stream)))

    def _finish_enrolments(self) -> None:
        for key, (call, intake, job) in list(self._enrolling.items()):
            if job.done():
                del self._enrolling[key], call.streams[intake.start.stream]
                stream, error = str(intake.start.stream), job.exception()
                if error is None:
                    self.door.send(call.peer, Enrolled(stream, msgspec.to_builtins(job.result())))
                self.door.send(call.peer, Close(stream=stream, error=explain(error) if error else None))
