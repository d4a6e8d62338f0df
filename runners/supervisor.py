"""The life of a runner's workers: start, restart after a death, and swap."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from whovox.bus.codec import decode
from whovox.bus.jobs import Failed, Note, Ready, Swap
from whovox.bus.local import Endpoint
from whovox.models.errors import UsageError, WhovoxError
from whovox.runners import crew
from whovox.runners.plan import Plan
from whovox.runners.station import Station, Worker

RESTARTS = 5  # for each slot, within RESTART_WINDOW_S
RESTART_WINDOW_S = 60

log = logging.getLogger(__name__)


@dataclass
class _Swapping:
    client: bytes
    newcomer: Worker
    leaving: list[Worker]


class Supervisor:
    def __init__(
        self, plan: Plan, stations: dict[str, Station], runner: Endpoint, reply: Callable[[bytes, Note], None]
    ) -> None:
        self.plan, self._stations, self._runner, self._reply = plan, stations, runner, reply
        self.workers: dict[bytes, Worker] = {}
        self.started = False  # every slot has been ready once
        self._deaths: defaultdict[str, list[float]] = defaultdict(list)
        self._swapping: _Swapping | None = None

    def start(self, slot: str, swap: Sequence[str] = ()) -> Worker:
        brief = crew.Brief(secrets.token_hex(8).encode(), slot, self._runner, self.plan, swap)
        process = crew.launch(brief)
        worker = self.workers[brief.id] = Worker(brief.id, slot, self.plan.use(slot), process.pid, process)
        if slot in self._stations:
            self._stations[slot].workers.append(worker)
        return worker

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.id]
        if worker.process:
            crew.dismiss(worker.process)
        if worker.slot in self._stations:
            self._stations[worker.slot].lose(worker)

    def close(self) -> None:
        for worker in self.workers.values():
            if worker.process:
                crew.dismiss(worker.process)

    def ready(self, worker: Worker, note: Ready) -> None:
        worker.ready = True
        if (swapping := self._swapping) and swapping.newcomer is worker:
            self.plan = decode(note.plan, Plan)
            swapping.leaving = [other for other in self._stations[worker.slot].workers if other is not worker]
            for other in swapping.leaving:
                other.retiring = True
            for _ in [other for other in swapping.leaving if other.process][1:]:
                self.start(worker.slot)
        if worker.slot in self._stations:
            self._stations[worker.slot].dispatch_all()
        self.started = self.started or all(each.ready for each in self.workers.values())

    def failed(self, worker: Worker, cause: str) -> None:
        """Replace the worker, or raise if the pipeline cannot go on."""
        self.remove(worker)
        report, now = f"{worker.slot} ({worker.use}) failed: {cause}", time.monotonic()
        if self._swapping and self._swapping.newcomer is worker and not worker.ready:
            self._finish_swap(Failed(report))
        elif worker.slot == "capture" or not self.started:
            raise WhovoxError(report)
        elif not worker.retiring:
            deaths = self._deaths[worker.slot] = [at for at in self._deaths[worker.slot] if now - at < RESTART_WINDOW_S]
            if len(deaths) >= RESTARTS:
                raise WhovoxError(f"{report}, after {RESTARTS} restarts within {RESTART_WINDOW_S} s")
            deaths.append(now)
            log.warning("%s; restarting it", report)
            self.start(worker.slot)

    def swap(self, client: bytes, request: Swap) -> None:
        """The client is answered when the old stage has left, or the new one is refused."""
        try:
            self.plan.check_swappable(request.slot)
            if self._swapping:
                raise UsageError("another swap is under way")
        except UsageError as error:
            self._reply(client, Failed(str(error)))
            return
        newcomer = self.start(request.slot, [*request.settings, f"{request.slot}.use={request.use}"])
        newcomer.use = request.use
        self._swapping = _Swapping(client, newcomer, [])

    def check(self) -> None:
        for worker in list(self.workers.values()):
            if worker.process and (code := worker.process.poll()) is not None:
                self.failed(worker, crew.cause_of_exit(code))
            elif worker.retiring and not worker.streams:
                self.remove(worker)
        swapping = self._swapping
        if swapping and swapping.newcomer.ready and not any(each.id in self.workers for each in swapping.leaving):
            self._finish_swap(Ready())

    def _finish_swap(self, answer: Note) -> None:
        if self._swapping:
            self._reply(self._swapping.client, answer)
        self._swapping = None
