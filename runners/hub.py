"""The multi-process runner: passes each slot's output on to the next, and to any taps.

Every message goes through here, so one place knows what is still unanswered. That is what makes the links
lossless through a worker's death, and lets a stage be swapped without its neighbours knowing.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Self

from whovox.bus.jobs import AnyNote, Captured, Credit, Done, Failed, Listening, Ready, Swap
from whovox.bus.loop import Loop
from whovox.bus.messages import AnyMessage, Close, Open, Verdict
from whovox.bus.taps import Publisher
from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.interrupts import Interrupts
from whovox.runners.plan import Plan
from whovox.runners.running import STATUS_TOPIC, Claim, Connection, ProcessStatus
from whovox.runners.station import Station, Worker
from whovox.runners.supervisor import Supervisor
from whovox.runners.swapping import Swaps

STATUS_S = 1.0
CREDITS = 4  # messages that the source may have on their way here
MOST_BACKLOG = 96  # messages in all slots, beyond which the source is made to wait
GRACE_S = 5  # after an interrupt, how long another host may be waited for

Deliver = Callable[[list[AnyMessage]], None]


class Hub:
    def __init__(
        self, plan: Plan, name: str | None, deliver: Deliver, observe: Callable[[AnyMessage], None] = lambda _: None
    ) -> None:
        """`deliver` gets the last slot's output, and `observe` the source's."""
        self._deliver, self._observe = deliver, observe
        self.has_room: Callable[[], bool] = lambda: True  # whether whatever follows the last slot can take more
        self.on_progress: Callable[[str], None] = lambda _: None  # told of a stream whose backlog may have fallen
        self.loop = Loop()
        self.stations = {slot: Station(slot) for slot in plan.inputs}
        self._first = plan.capture.slot if plan.capture else "quantize"
        self._next = dict(zip([self._first, *self.stations], [*self.stations.values(), None], strict=True))
        self._openings: dict[str, dict[str, Open]] = {slot: {} for slot in self._next}
        self._sequence: Counter[tuple[str, str]] = Counter()
        self._source: Worker | None = None
        self._listener: bytes | None = None
        self._credits_due = CREDITS
        self.capturing = True
        self._failure: WhovoxError | None = None
        self._measured_at = time.monotonic()
        self._measured: dict[bytes, tuple[int, float]] = {}
        if not plan.pipeline.hub and (elsewhere := [slot for slot in plan.inputs if not plan.replicas(slot)]):
            raise UsageError(f'{elsewhere[0]} runs on another host, so the pipeline needs hub = "tcp://HOST:PORT"')
        with ExitStack() as stack:
            claim = Claim(name)
            self.name = claim.name
            stack.callback(claim.release)
            self._taps = Publisher(claim.folder / "taps", self._welcome)
            stack.callback(self._taps.close)
            self.supervisor = Supervisor(plan, self.loop, claim.folder, self.stations, self._receive)
            stack.callback(self.supervisor.close)
            if plan.pipeline.hub:
                from whovox.runners.network.remotes import Remotes

                stack.callback(Remotes(self.loop, plan.pipeline.hub, self.supervisor, self._take).close)
            self._swaps = Swaps(self.supervisor)
            self.loop.watch(self._taps.socket, self._taps.admit)
            self.loop.each_tick += [self._swaps.check, self._measure]
            self.loop.each_turn.append(self._grant_credits)
            connection = Connection(str(claim.folder), self.supervisor.endpoint, self._taps.endpoint, list(self._next))
            claim.announce(connection)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def backlog(self) -> int:
        return sum(station.backlog for station in self.stations.values())

    def backlog_of(self, stream: str) -> int:
        return sum(station.lanes[stream].backlog for station in self.stations.values() if stream in station.lanes)

    def feed(self, messages: list[AnyMessage]) -> None:
        """Put messages into the first slot."""
        for message in messages:
            self._observe(message)
        self._pass_on(self._first, messages)

    def start(self) -> None:
        self.supervisor.start_all()
        self._source = self.supervisor.start("capture") if self.supervisor.plan.capture else None

    def run(self, interrupts: Interrupts, finished: Callable[[], bool] = lambda: True) -> None:
        """Until the source ends or an interrupt comes, everything is answered, and `finished` agrees."""
        self.start()
        give_up_at = float("inf")
        while self.capturing or any(station.lanes for station in self.stations.values()) or not finished():
            self.loop.turn()
            if interrupts.requested:
                self.stop_capture()
                give_up_at = min(give_up_at, time.monotonic() + GRACE_S)
            for station in self.stations.values() if time.monotonic() > give_up_at else ():
                if station.lanes and not station.workers:
                    raise WhovoxError(f"no host runs {station.slot}, so the last of the audio got no verdict")
        if self._failure:
            raise self._failure

    def stop_capture(self) -> None:
        """Take no more audio, and close every stream so that its last verdict comes."""
        if self.capturing:
            self.capturing = False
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
                host=worker.host,
            )
            for worker in sorted(self.supervisor.workers.values(), key=lambda worker: order.index(worker.slot))
        ]

    def tell_source(self, messages: Iterable[AnyMessage]) -> None:
        """Pass verdicts to a source that asked for them, and stop one whose only job has failed."""
        capture = self.supervisor.plan.capture
        for message in messages:
            if self._listener and isinstance(message, Verdict | Close):
                self.supervisor.send(self._listener, message)
            if isinstance(message, Close) and message.error and capture and not capture.serves:
                self.stop_capture()

    def _receive(self, peer: bytes, note: AnyNote) -> None:
        if worker := self.supervisor.workers.get(peer):
            self._take(worker, note)
        elif isinstance(note, Swap):
            self._swaps.begin(peer, note)
        elif isinstance(note, Listening):
            self._listener = peer

    def _take(self, worker: Worker, note: AnyNote) -> None:
        match note:
            case Done():
                self.on_progress(note.stream)
                self._pass_on(worker.slot, self.stations[worker.slot].answer(worker, note))
            case Captured(message=None):
                self.stop_capture()
            case Captured(message=message) if message and self.capturing:
                worker.messages += 1
                self._credits_due += 1
                self.feed([message])
            case Ready():
                if worker.on_trial:
                    self._swaps.ready(worker, note)
                self.supervisor.ready(worker)
            case Failed() if worker is self._source and self.supervisor.started:
                self._failure = WhovoxError(f"capture ({worker.use}) failed: {note.error}")
                self.stop_capture()
            case Failed():
                self.supervisor.failed(worker, note.error)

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
            if slot == "decide":  # a terminal's verdicts come later, from its server
                self.tell_source(messages)

    def _grant_credits(self) -> None:
        due = self._credits_due >= CREDITS // 2 and self.capturing and self.supervisor.started
        if self._source and due and self.backlog < MOST_BACKLOG and self.has_room():
            for _ in range(self._credits_due):
                self.supervisor.send(self._source.id, Credit())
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
