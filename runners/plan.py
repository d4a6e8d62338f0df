"""A pipeline made ready to run: its source, the slots after it, and the proof that they fit."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Format, Open
from whovox.models.errors import UsageError, suggest
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.stages.registry import SLOTS
from whovox.stages.sources.base import Source, paced


class Capture(msgspec.Struct, frozen=True):
    location: str
    use: str
    slot: str  # whose output it gives: `capture`, unless it replays a tap
    serves: bool
    realtime: bool = False
    candidates: tuple[str, ...] = ()

    def read(self, source: Source) -> Iterator[AnyMessage]:
        for message in paced(source.read()) if self.realtime else source.read():
            if isinstance(message, Open) and self.candidates:
                message = replace(message, candidates=self.candidates)
            yield message


class Plan(msgspec.Struct, frozen=True):
    """Plain data, so that it can be handed to a worker."""

    pipeline: Pipeline
    gallery: str
    inputs: dict[str, Format]  # for each slot that runs, in order
    capture: Capture | None = None
    only: tuple[str, ...] = ()  # the slots that this host runs, if not those that the pipeline leaves here

    @staticmethod
    def for_slots(assembly: Assembly, slots: Sequence[str], format: Format, capture: Capture | None = None) -> "Plan":
        inputs = {slot: stage.format for slot, stage in assembly.probe(slots, format).items()}
        return Plan(assembly.pipeline, str(assembly.gallery_path), inputs, capture)

    @staticmethod
    def for_source(
        assembly: Assembly, location: str, realtime: bool = False, candidates: Sequence[str] = (), until: str = "decide"
    ) -> "Plan":
        source = assembly.source(location)
        use = assembly.pipeline.source_use(location)
        capture = Capture(location, use, source.after, source.serves, realtime, tuple(candidates))
        slots = SLOTS[SLOTS.index(source.after) + 1 : SLOTS.index(until) + 1]
        return Plan.for_slots(assembly, slots, source.format, capture)

    def assemble(self) -> Assembly:
        return Assembly(self.pipeline, self.gallery)

    def use(self, slot: str) -> str:
        return self.capture.use if slot == "capture" and self.capture else str(self.pipeline.tables[slot]["use"])

    def keeping(self, slots: Sequence[str]) -> "Plan":
        return replace(self, only=tuple(slots))

    def replicas(self, slot: str) -> int:
        """How many processes this host starts for a slot."""
        placement = self.pipeline.placement(slot)
        return placement.replicas if (slot in self.only if self.only else not placement.hosts) else 0

    def output(self) -> Format:
        """What leaves the last slot."""
        assembly = self.assemble()
        if self.capture and not self.inputs:
            return assembly.source(self.capture.location).format
        slot, format = next(reversed(self.inputs.items()))
        return assembly.host(slot).probe(format).output

    def check_swappable(self, slot: str) -> None:
        if slot not in self.inputs:
            raise UsageError(f"there is no slot {slot!r} to swap here{suggest(slot, self.inputs)}")

    def swapped(self, slot: str, settings: Sequence[str]) -> "Plan":
        """This plan with another stage in one slot, if the slots that go on running would still fit it."""
        assembly = Assembly(self.pipeline.changed(settings), self.gallery)
        if (new := assembly.frames.front_end) != (old := self.assemble().frames.front_end):
            raise UsageError(f"{assembly.pipeline.filled(slot)} does not fit: it gives {new}, and the rest take {old}")
        plan = Plan.for_slots(assembly, list(self.inputs), next(iter(self.inputs.values())), self.capture)
        if "decide" not in self.inputs and (misfit := mismatch(plan.output(), self.output())):
            raise UsageError(f"{assembly.pipeline.filled(slot)} does not fit: {misfit}")
        return plan.keeping(self.only)


def mismatch(terminal: Format, server: Format) -> str | None:
    """Why a server cannot take a terminal's streams."""
    for field in ("front_end", "quantizer", *Format.__struct_fields__):
        sent, taken = (str(getattr(each, field) or "none")[:80] for each in (terminal, server))
        if getattr(terminal, field) != getattr(server, field):
            return f"the terminal's {field.replace('_', ' ')} is {sent!r}, and the server's is {taken!r}"
    return None
