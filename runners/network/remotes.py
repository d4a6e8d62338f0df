"""A hub's side of the hosts that lend it workers."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import PurePath

import msgspec

from whovox import __version__
from whovox.bus.door import Door, Limits, Peer
from whovox.bus.jobs import AnyNote, Job, Ready
from whovox.bus.loop import Loop
from whovox.bus.relay import Assigned, Finished, Joined, Left, Offer, Roster, ToHub, Voice, Want
from whovox.models.background import digest
from whovox.models.gallery import Gallery
from whovox.runners.assembly import SERVER, Assembly
from whovox.runners.network.keys import Keyring, checked
from whovox.runners.plan import Plan
from whovox.runners.station import Worker
from whovox.runners.supervisor import Supervisor

LIMITS = Limits(message=256 << 20, unread=1 << 30, unsent=0)
PATIENCE_S = 3

log = logging.getLogger(__name__)


def signature(plan: Plan, slot: str) -> dict[str, str]:
    """What a slot's results depend on. Files lie elsewhere on another host, so only their names count."""
    filled, background = plan.pipeline.filled(slot), plan.assemble().context.background
    own = sorted(background.own.glob("*")) if background.own and slot in SERVER else []
    options = {"use": filled.use, **msgspec.to_builtins(filled.config)}
    return {
        "whovox version": __version__,
        **{f"{slot}.{name}": PurePath(str(value)).name for name, value in options.items()},
        "front end": plan.inputs[slot].front_end,
        "background model": background.fingerprint,
        "calibration folder": digest(*(path.read_bytes() for path in own if path.is_file())) if own else "empty",
    }


@dataclass
class _Outpost:
    slots: list[str]
    workers: dict[bytes, Worker] = field(default_factory=dict)  # by the ids that the host gave them

    @property
    def scores(self) -> bool:
        return any(slot in SERVER for slot in self.slots)


class Remotes:
    def __init__(
        self, loop: Loop, address: str, supervisor: Supervisor, take: Callable[[Worker, AnyNote], None]
    ) -> None:
        self._supervisor, self._take_note = supervisor, take
        self._outposts: dict[Peer, _Outpost] = {}
        self._revision: object = None
        self._roster = Roster({})
        self._missing: list[str] = []
        self._patient_until = time.monotonic() + PATIENCE_S
        keyring = Keyring()
        allowed = partial(keyring.holders, "work")
        self._door = Door(loop, checked(address), keyring.secret(), allowed, LIMITS, ToHub, self._take, self._leave)
        log.info("Workers may join on %s", self._door.address)
        loop.each_tick += [self._follow_gallery, self._name_missing]

    def close(self) -> None:
        self._outposts.clear()
        self._door.close()

    @cached_property
    def _assembly(self) -> Assembly:
        return self._supervisor.plan.assemble()

    @property
    def _gallery(self) -> Gallery:
        return self._assembly.context.speakers.gallery

    def _take(self, peer: Peer, message: ToHub) -> None:
        outpost = self._outposts.get(peer)
        match message:
            case Offer() if not outpost:
                if fault := self._fault_of(peer, message):
                    self._door.dismiss(peer, fault)
                else:
                    self._welcome(peer, _Outpost(list(message.slots)))
            case Want() if outpost and outpost.scores:
                self._door.send(peer, self._voice(message.name))
            case Joined() if outpost and message.slot in outpost.slots and message.worker not in outpost.workers:
                self._join(peer, outpost, message)
            case Finished() if outpost:
                if worker := outpost.workers.get(message.worker):
                    self._take_note(worker, message.done)
            case Left() if outpost:
                if (worker := outpost.workers.pop(message.worker, None)) and worker.id in self._supervisor.workers:
                    self._supervisor.failed(worker, f"its process on {peer.name} died")
            case _:
                self._door.dismiss(peer, f"{type(message).__name__} is out of place")

    def _fault_of(self, peer: Peer, offer: Offer) -> str | None:
        plan = self._supervisor.plan
        for slot, theirs in offer.slots.items():
            if slot not in plan.inputs:
                return f"the hub runs {', '.join(plan.inputs)}, and no slot {slot!r}"
            if (hosts := plan.pipeline.placement(slot).hosts) and peer.name not in hosts:
                return f"the pipeline places {slot} on {', '.join(hosts)}, and this key is {peer.name!r}"
            for name, ours in signature(plan, slot).items():
                if theirs.get(name) != ours:
                    return f"its {name} is {theirs.get(name)!r}, and the hub's is {ours!r}"
        return None

    def _welcome(self, peer: Peer, outpost: _Outpost) -> None:
        self._follow_gallery(needed=outpost.scores)
        self._outposts[peer] = outpost
        self._door.send(peer, self._roster if outpost.scores else Roster({}))

    def _join(self, peer: Peer, outpost: _Outpost, joined: Joined) -> None:
        def send(job: Job) -> None:
            self._door.send(peer, Assigned(joined.worker, job))

        use = self._supervisor.plan.use(joined.slot)
        worker = Worker(peer.id + joined.worker, joined.slot, use, joined.pid, send, host=peer.name)
        outpost.workers[joined.worker] = worker
        log.info("%s on %s has joined", joined.slot, peer.name)
        self._supervisor.add(worker)
        self._take_note(worker, Ready())

    def _leave(self, peer: Peer) -> None:
        if outpost := self._outposts.pop(peer, None):
            log.warning("%s has left", peer.name)
            for worker in outpost.workers.values():
                if worker.id in self._supervisor.workers:
                    self._supervisor.remove(worker)

    def _follow_gallery(self, needed: bool = False) -> None:
        scorers = [peer for peer, outpost in self._outposts.items() if outpost.scores]
        if (scorers or needed) and (revision := self._gallery.revision) != self._revision:
            self._revision = revision
            roster = Roster({each.name: (each.id, each.stamp) for each in self._gallery.speakers()})
            for peer in scorers if roster != self._roster else ():
                self._door.send(peer, roster)
            self._roster = roster

    def _voice(self, name: str) -> Voice:
        if name not in self._roster.speakers or not (speaker := self._gallery.find(name)):
            return Voice(name, (0, 0), [], {})
        keys = map(self._assembly.context.speakers.cache_key, self._assembly.scorers)
        models = {key: model for key in keys if (model := self._gallery.model(speaker, key))}
        return Voice(name, (speaker.id, speaker.stamp), [*self._gallery.samples(speaker)], models)

    def _name_missing(self) -> None:
        missing = [slot for slot, station in self._supervisor.stations.items() if not station.workers]
        if missing != self._missing and time.monotonic() > self._patient_until:
            self._missing = missing
            if missing:
                log.warning("Waiting for another host to run `whovox run --only %s`", ",".join(missing))
