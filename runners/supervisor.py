"""The life of a host's workers: start, and restart after a death."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import zmq

from whovox.bus import local
from whovox.bus.codec import WireError, decode, encode
from whovox.bus.jobs import AnyNote, Failed
from whovox.bus.loop import Loop
from whovox.models.errors import WhovoxError
from whovox.runners import crew
from whovox.runners.plan import Plan
from whovox.runners.station import Station, Worker

RESTARTS = 5  # for each replica of a slot, within RESTART_WINDOW_S
RESTART_WINDOW_S = 60

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, plan: Plan, loop: Loop, folder: Path, stations: dict[str, Station], take: Callable[[bytes, AnyNote], None]
    ) -> None:
        """`take` gets what each local peer says, with its id."""
        self.plan, self.stations, self._take = plan, stations, take
        self.workers: dict[bytes, Worker] = {}
        self.started = False  # every slot has been ready once
        self._deaths: defaultdict[str, list[float]] = defaultdict(list)
        # Jobs and credits bound the queues.
        self._router = local.make_socket(zmq.ROUTER, sndhwm=0, rcvhwm=0, router_mandatory=True)
        self.endpoint = local.bind(self._router, folder / "control")
        loop.watch(self._router, self._receive)
        loop.each_tick.append(self._check)

    def send(self, peer: bytes, body: object | None) -> bool:
        """Whether the peer is still there. None only finds that out."""
        try:
            self._router.send_multipart([peer, b"" if body is None else encode(body)])
        except zmq.ZMQError:
            return False
        return True

    def start_all(self) -> None:
        for slot in reversed(self.plan.inputs):  # the later ones take longest to load
            for _ in range(self.plan.replicas(slot)):
                self.start(slot)

    def start(self, slot: str, swap: Sequence[str] = ()) -> Worker:
        brief = crew.Brief(secrets.token_hex(8).encode(), slot, self.endpoint, self.plan, swap)
        process = crew.launch(brief)
        worker = Worker(brief.id, slot, self.plan.use(slot), process.pid, partial(self.send, brief.id), process)
        worker.on_trial = bool(swap)
        self.add(worker)
        return worker

    def add(self, worker: Worker) -> None:
        self.workers[worker.id] = worker
        if station := self.stations.get(worker.slot):
            station.workers.append(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.id]
        if worker.process:
            crew.dismiss(worker.process)
        if station := self.stations.get(worker.slot):
            station.lose(worker)

    def close(self) -> None:
        for worker in self.workers.values():
            if worker.process:
                crew.dismiss(worker.process)
        self._router.close(100)

    def ready(self, worker: Worker) -> None:
        worker.ready = True
        if station := self.stations.get(worker.slot):
            station.dispatch_all()
        self._note_start()

    def failed(self, worker: Worker, cause: str, killed: bool = False) -> None:
        """Replace the worker, or raise if the pipeline cannot go on. Another host replaces its own."""
        report, now = f"{worker.slot} ({worker.use}) failed: {cause}", time.monotonic()
        serves = self.plan.capture is None or self.plan.capture.serves
        if serves and worker.slot in self.stations and self.stations[worker.slot].blame(worker, report):
            self._deaths[worker.slot].clear()  # one stream must not be the end of all the others
        self.remove(worker)
        worker.failure = report
        if worker.on_trial or worker.retiring or not worker.process:
            return
        if worker.slot == "capture" or not (self.started or killed):
            raise WhovoxError(report)
        deaths = self._deaths[worker.slot] = [at for at in self._deaths[worker.slot] if now - at < RESTART_WINDOW_S]
        if len(deaths) >= RESTARTS * self.plan.replicas(worker.slot):
            raise WhovoxError(f"{report}, after {len(deaths)} restarts within {RESTART_WINDOW_S} s")
        deaths.append(now)
        log.warning("%s; restarting it", report)
        self.start(worker.slot)

    def _receive(self) -> None:
        peer, wire, *_ = self._router.recv_multipart()
        try:
            note = decode(wire, AnyNote)
        except WireError as error:
            note = Failed(f"it gave something that is {error}")
        self._take(peer, note)

    def _check(self) -> None:
        for worker in list(self.workers.values()):
            if worker.process and (code := worker.process.poll()) is not None:
                self.failed(worker, crew.cause_of_exit(code), killed=code < 0)
        self._note_start()

    def _note_start(self) -> None:
        if not self.started and self.workers:
            manned = all(station.workers for station in self.stations.values())
            self.started = manned and all(each.ready or each.on_trial for each in self.workers.values())
