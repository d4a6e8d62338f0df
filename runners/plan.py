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

    def check_swappable(self, slot: str) -> None:
        if slot not in self.inputs:
            raise UsageError(f"there is no slot {slot!r} to swap here{suggest(slot, self.inputs)}")

    def swapped(self, slot: str, settings: Sequence[str]) -> "Plan":
        """This plan with another stage in one slot, if the slots that go on running would still fit it."""
        assembly = Assembly(self.pipeline.changed(settings), self.gallery)
        if (new := assembly.frames.front_end) != (old := self.assemble().frames.front_end):
            raise UsageError(f"{assembly.pipeline.filled(slot)} does not fit: it gives {new}, and the rest take {old}")
        return Plan.for_slots(assembly, list(self.inputs), next(iter(self.inputs.values())), self.capture)
