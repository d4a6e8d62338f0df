"""The multi-process runner: passes each slot's output on to the next, and to any taps.

Every message goes through here, so one place knows what is still unanswered. That is what makes the links
lossless through a worker's death, and lets a stage be swapped without its neighbours knowing.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Self

import zmq

from whovox.bus import local
from whovox.bus.codec import decode, encode
from whovox.bus.jobs import AnyNote, Captured, Credit, Done, Failed, Listening, Ready, Swap
from whovox.bus.messages import AnyMessage, Close, Open, Verdict
from whovox.bus.taps import Publisher
from whovox.models.errors import WhovoxError
from whovox.runners.interrupts import Interrupts
from whovox.runners.plan import Plan
from whovox.runners.running import STATUS_TOPIC, Claim, Connection, ProcessStatus
from whovox.runners.station import Station, Worker
from whovox.runners.supervisor import Supervisor

TICK_S = 0.1
STATUS_S = 1.0
CREDITS = 4  # messages that the source may have on their way here
MOST_BACKLOG = 96  # messages in all slots, beyond which the source is made to wait

Deliver = Callable[[list[AnyMessage]], None]


class Hub:
    def __init__(
        self, plan: Plan, name: str | None, deliver: Deliver, observe: Callable[[AnyMessage], None] = lambda _: None
    ) -> None:
        """`deliver` gets the last slot's output, and `observe` the source's."""
        self._deliver, self._observe = deliver, observe
        self._claim = Claim(name)
        self.name = self._claim.name
        self._router = local.make_socket(zmq.ROUTER, sndhwm=0, rcvhwm=0)  # jobs and credits bound the queues
        control = local.bind(self._router, self._claim.folder / "control")
        self._taps = Publisher(self._claim.folder / "taps", self._welcome)
        self.stations = {slot: Station(slot, lambda worker, job: self.send(worker.id, job)) for slot in plan.inputs}
        self.supervisor = Supervisor(plan, self.stations, control, self.send)
        self._first = plan.capture.slot if plan.capture else "quantize"
        self._next = dict(zip([self._first, *self.stations], [*self.stations.values(), None], strict=True))
        self._openings: dict[str, dict[str, Open]] = {slot: {} for slot in self._next}
        self._sequence: Counter[tuple[str, str]] = Counter()
        self._poller, self._readers = zmq.Poller(), dict[Any, Callable[[], None]]()
        self.tickers: list[Callable[[], None]] = [self.supervisor.check, self._measure]
        self.watch(self._router, self._receive)
        self.watch(self._taps.socket, self._taps.admit)
        self._source: Worker | None = None
        self._listener: bytes | None = None
        self._credits_due = CREDITS
        self._capturing = True
        self._failure: WhovoxError | None = None
        self._next_tick = self._measured_at = time.monotonic()
        self._measured: dict[bytes, tuple[int, float]] = {}
        self._claim.announce(Connection(str(self._claim.folder), control, self._taps.endpoint, list(self._next)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.supervisor.close()
        self._taps.close()
        self._router.close(100)
        self._claim.release()

    @property
    def backlog(self) -> int:
        return sum(station.backlog for station in self.stations.values())

    def watch(self, socket: local.Socket, on_readable: Callable[[], None]) -> None:
        self._readers[socket] = on_readable
        self._poller.register(socket, zmq.POLLIN)

    def send(self, peer: bytes, body: object) -> None:
        self._router.send_multipart([peer, encode(body)])

    def feed(self, messages: list[AnyMessage]) -> None:
        """Put messages into the first slot."""
        for message in messages:
            self._observe(message)
        self._pass_on(self._first, messages)

    def run(self, interrupts: Interrupts, finished: Callable[[], bool] = lambda: True) -> None:
        """Until the source ends or an interrupt comes, everything is answered, and `finished` agrees."""
        for slot in reversed(self.stations):  # the later ones take longest to load
            self.supervisor.start(slot)
        self._source = self.supervisor.start("capture") if self.supervisor.plan.capture else None
        while self._capturing or any(station.lanes for station in self.stations.values()) or not finished():
            for socket, _ in self._poller.poll(round(TICK_S * 1000)):
                self._readers[socket]()
            if (now := time.monotonic()) >= self._next_tick:
                self._next_tick = now + TICK_S
                for tick in self.tickers:
                    tick()
            if interrupts.requested:
                self.stop_capture()
            self._grant_credits()
        if self._failure:
            raise self._failure

    def stop_capture(self) -> None:
        """Take no more audio, and close every stream so that its last verdict comes."""
        if self._capturing:
            self._capturing = False
            self.feed([Close(stream=stream) for stream in self._openings[self._first]])

    def status(self) -> list[ProcessStatus]:
        order = ["capture", *self.stations]
        return [
            ProcessStatus(
                slot=worker.slot,
                stage=worker.use,
                pid=worker.pid,
                state="leaving" if worker.retiring else "running" if worker.ready else "starting",
                streams=len(self._openings[self._first]) if worker is self._source else worker.streams,
                messages=worker.messages,
                throughput=self._measured.get(worker.id, (0, 0.0))[1],
                backlog=self.stations[worker.slot].backlog if worker.slot in self.stations else 0,
            )
            for worker in sorted(self.supervisor.workers.values(), key=lambda worker: order.index(worker.slot))
        ]

    def take(self, worker: Worker, note: AnyNote) -> None:
        """Act on what a worker says."""
        match note:
            case Done():
                self._pass_on(worker.slot, self.stations[worker.slot].answer(worker, note))
            case Captured(message=None):
                self.stop_capture()
            case Captured(message=message) if message and self._capturing:
                worker.messages += 1
                self._credits_due += 1
                self.feed([message])
            case Ready():
                self.supervisor.ready(worker, note)
            case Failed() if worker is self._source and self.supervisor.started:
                self._failure = WhovoxError(f"capture ({worker.use}) failed: {note.error}")
                self.stop_capture()
            case Failed():
                self.supervisor.failed(worker, note.error)

    def _receive(self) -> None:
        peer, wire = self._router.recv_multipart()
        note = decode(wire, AnyNote)
        if worker := self.supervisor.workers.get(peer):
            self.take(worker, note)
        elif isinstance(note, Swap):
            self.supervisor.swap(peer, note)
        elif isinstance(note, Listening):
            self._listener = peer

    def _pass_on(self, slot: str, messages: list[AnyMessage]) -> None:
        for message in messages:
            message.seq = self._sequence[slot, message.stream]
            self._sequence[slot, message.stream] += 1
            if isinstance(message, Open):
                self._openings[slot][message.stream] = message
            elif isinstance(message, Close):
                self._openings[slot].pop(message.stream, None)
                del self._sequence[slot, message.stream]
            self._taps.publish(slot, message)
        if station := self._next[slot]:
            station.put(messages)
        elif messages:
            self._deliver(messages)
            self.tell_source(messages)

    def tell_source(self, messages: Iterable[AnyMessage]) -> None:
        """Pass verdicts to a source that asked for them, and stop one whose only job has failed."""
        capture = self.supervisor.plan.capture
        for message in messages:
            if self._listener and isinstance(message, Verdict | Close):
                self.send(self._listener, message)
            if isinstance(message, Close) and message.error and capture and not capture.serves:
                self.stop_capture()

    def _grant_credits(self) -> None:
        if self._source and self._capturing and self.supervisor.started and self.backlog < MOST_BACKLOG:
            for _ in range(self._credits_due):
                self.send(self._source.id, Credit())
            self._credits_due = 0

    def _welcome(self, topic: str) -> Iterable[object]:
        if topic == STATUS_TOPIC:
            return [self.status()]
        return list(self._openings.get(topic, {}).values())

    def _measure(self) -> None:
        if (elapsed := time.monotonic() - self._measured_at) >= STATUS_S:
            self._measured_at += elapsed
            self._measured = {
                id: (worker.messages, round((worker.messages - self._measured.get(id, (0, 0.0))[0]) / elapsed, 1))
                for id, worker in self.supervisor.workers.items()
            }
            self._taps.publish(STATUS_TOPIC, self.status())
