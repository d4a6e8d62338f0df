"""Swaps: a new stage starts beside the old one, which hands over each stream at a segment boundary."""

import time
from dataclasses import dataclass, field

from whovox.bus.codec import decode
from whovox.bus.jobs import Failed, Ready, Swap
from whovox.models.errors import UsageError
from whovox.runners.plan import Plan
from whovox.runners.station import Worker
from whovox.runners.supervisor import Supervisor

START_S = 120  # for the new stage to load
HANDOVER_S = 150  # longer than any segment; then what the old stage still holds is replayed to the new one


@dataclass(eq=False)
class _Swap:
    client: bytes
    newcomer: Worker
    deadline: float
    leaving: list[Worker] = field(default_factory=list)


class Swaps:
    """A client is answered when the old stage has left, or the new one is refused."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._trial: _Swap | None = None
        self._handovers: list[_Swap] = []

    def begin(self, client: bytes, request: Swap) -> None:
        supervisor, slot = self._supervisor, request.slot
        try:
            supervisor.plan.check_swappable(slot)
            if not supervisor.plan.replicas(slot) or any(each.host for each in supervisor.stations[slot].workers):
                raise UsageError(f"{slot} runs on another host, where only that host's user may name a stage")
        except UsageError as error:
            supervisor.send(client, Failed(str(error)))
            return
        self._refuse("a later swap came before this stage had started")
        newcomer = supervisor.start(slot, [*request.settings, f"{slot}.use={request.use}"])
        newcomer.use = request.use
        self._trial = _Swap(client, newcomer, time.monotonic() + START_S)

    def ready(self, newcomer: Worker, note: Ready) -> None:
        supervisor, swap = self._supervisor, self._trial
        assert swap and swap.newcomer is newcomer
        self._trial, newcomer.on_trial, supervisor.plan = None, False, decode(note.plan, Plan)
        swap.deadline = time.monotonic() + HANDOVER_S
        swap.leaving = [other for other in supervisor.stations[newcomer.slot].workers if other is not newcomer]
        for other in swap.leaving:
            other.retiring = True
        for _ in range(1, supervisor.plan.replicas(newcomer.slot)):
            supervisor.start(newcomer.slot)
        self._handovers.append(swap)

    def check(self) -> None:
        supervisor, now = self._supervisor, time.monotonic()
        if trial := self._trial:
            if trial.newcomer.failure:
                self._refuse(trial.newcomer.failure)
            elif now > trial.deadline or not supervisor.send(trial.client, None):
                self._refuse(f"{trial.newcomer.slot} ({trial.newcomer.use}) did not start within {START_S} s")
        for swap in list(self._handovers):
            for worker in swap.leaving:
                if worker.id in supervisor.workers and (not worker.streams or now > swap.deadline):
                    supervisor.remove(worker)
            if not any(worker.id in supervisor.workers for worker in swap.leaving):
                supervisor.send(swap.client, Ready())
                self._handovers.remove(swap)

    def _refuse(self, cause: str) -> None:
        if trial := self._trial:
            self._trial = None
            self._supervisor.send(trial.client, Failed(cause))
            if trial.newcomer.id in self._supervisor.workers:
                self._supervisor.remove(trial.newcomer)
