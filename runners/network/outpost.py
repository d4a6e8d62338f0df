"""One host's part of a pipeline whose hub is elsewhere: its workers, and a copy of the gallery for them."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from whovox.bus.dialer import Dialer
from whovox.bus.jobs import AnyNote, Done, Failed, Ready, Reset
from whovox.bus.loop import Loop
from whovox.bus.relay import Assigned, Finished, FromHub, Joined, Left, Offer, Roster, Voice, Want
from whovox.models.errors import UsageError
from whovox.models.gallery import Gallery, Sample
from whovox.runners.assembly import Assembly
from whovox.runners.interrupts import Interrupts
from whovox.runners.network.keys import KeyFile, checked
from whovox.runners.network.remotes import signature
from whovox.runners.pipeline import Pipeline
from whovox.runners.plan import Plan
from whovox.runners.running import Claim
from whovox.runners.supervisor import Supervisor
from whovox.stages.registry import SLOTS


def lend(pipeline: Pipeline, slots: Sequence[str], key: KeyFile) -> None:
    """Until an interrupt, and for one run of the hub after another."""
    if not pipeline.hub:
        raise UsageError('the pipeline must say where its hub is: add hub = "tcp://HOST:PORT", or --set hub=...')
    with ExitStack() as stack:
        interrupts, loop = stack.enter_context(Interrupts()), Loop()
        claim = Claim(None, stem="workers")
        stack.callback(claim.release)
        assembly = Assembly(pipeline, claim.folder / "gallery.db")
        plan = Plan.for_slots(assembly, SLOTS[1 : max(map(SLOTS.index, slots)) + 1], assembly.samples)
        stack.enter_context(closing(_Outpost(loop, plan.keeping(slots), claim.folder, checked(pipeline.hub), key)))
        while not interrupts.requested:
            loop.turn()


class Mirror:
    """Follows the hub's gallery, a speaker at a time."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._have: dict[str, tuple[int, int]] = {}
        self._roster: dict[str, tuple[int, int]] = {}

    def follow(self, roster: Roster) -> None:
        self._roster = dict(roster.speakers)
        gone = [name for name, (id, _) in self._have.items() if self._roster.get(name, (None,))[0] != id]
        self._gallery.remove(*gone)
        for name in gone:
            del self._have[name]

    def add(self, voice: Voice) -> None:
        """A voice that has changed since the roster is passed over: the next roster is on its way."""
        if voice.version == self._roster.get(voice.name):
            self._gallery.add(voice.name, [Sample(*sample) for sample in voice.samples], voice.models)
            self._have[voice.name] = voice.version
        else:
            self._roster.pop(voice.name, None)

    def wanted(self) -> str | None:
        return next((name for name, version in self._roster.items() if self._have.get(name) != version), None)


class _Outpost:
    def __init__(self, loop: Loop, plan: Plan, folder: Path, hub: str, key: KeyFile) -> None:
        self._gallery = Gallery(Path(plan.gallery))
        self._mirror = Mirror(self._gallery)
        self._asking = False
        self._current = False  # this connection has brought the whole gallery
        self._joined: set[bytes] = set()
        self._supervisor = Supervisor(plan, loop, folder, {}, self._hear_worker)
        offer = Offer({slot: signature(plan, slot) for slot in plan.only})
        self._dialer = Dialer(loop, hub, key.credentials, offer, FromHub, self._hear_hub, self._start_over)
        loop.each_turn.append(self._tell_changes)

    def close(self) -> None:
        self._dialer.close()
        self._supervisor.close()
        self._gallery.close()

    def _hear_hub(self, message: FromHub) -> None:
        if isinstance(message, Assigned):
            self._supervisor.send(message.worker, message.job)
            return
        if isinstance(message, Roster):
            self._mirror.follow(message)
        else:
            self._asking = False
            self._mirror.add(message)
        if (name := self._mirror.wanted()) is None:
            self._current = True
            if not self._supervisor.workers:
                self._supervisor.start_all()
        elif not self._asking:
            self._asking = True
            self._dialer.send(Want(name))

    def _hear_worker(self, id: bytes, note: AnyNote) -> None:
        if worker := self._supervisor.workers.get(id):
            if isinstance(note, Done) and id in self._joined:
                self._dialer.send(Finished(id, note))
            elif isinstance(note, Ready):
                self._supervisor.ready(worker)
            elif isinstance(note, Failed):
                self._supervisor.failed(worker, note.error)

    def _tell_changes(self) -> None:
        ready = {id for id, worker in self._supervisor.workers.items() if worker.ready and self._current}
        for id in self._joined - ready:
            self._dialer.send(Left(id))
        for id in ready - self._joined:
            worker = self._supervisor.workers[id]
            self._dialer.send(Joined(id, worker.slot, worker.pid))
        self._joined = ready

    def _start_over(self) -> None:
        """The hub has given these workers' streams to others, or will replay them from a segment's start."""
        for id in self._joined & self._supervisor.workers.keys():
            self._supervisor.workers[id].ready = False
            self._supervisor.send(id, Reset())
        self._joined, self._asking, self._current = set(), False, False
