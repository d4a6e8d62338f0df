"""A pipeline joined to its background model and a gallery: the place where stages are made."""

import io
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from whovox import __version__
from whovox.bus.messages import AnyMessage, Block, Close, Format, Open, Packet
from whovox.models.background import Background, load_arrays
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.gallery import Gallery, Sample
from whovox.models.home import gallery_path
from whovox.models.speech import Speech
from whovox.runners.host import Chain, Host
from whovox.runners.pipeline import Pipeline
from whovox.stages.base import Context, Stage
from whovox.stages.receiver import Receiver
from whovox.stages.registry import SLOTS
from whovox.stages.scoring import Scorer
from whovox.stages.sources import files
from whovox.stages.sources.base import Source
from whovox.stages.speakers import Speakers

TERMINAL = ("mfcc", "vad", "quantize")
SERVER = ("identify", "adapt", "decide")


class Assembly:
    def __init__(self, pipeline: Pipeline, gallery: str | Path | None = None, training: bool = False) -> None:
        """Opens nothing yet, so a terminal never touches a gallery."""
        self.pipeline, self.gallery_path = pipeline, gallery_path(gallery)
        self.samples = Format("samples", pipeline.rate)
        no_context: Any = None  # the context depends on the front end, so the front end cannot depend on it
        self.frames = Host(pipeline.filled("mfcc"), no_context).probe(self.samples).output
        front_end, folder = self.frames.front_end, pipeline.background
        speakers = Speakers(lambda: Gallery(self.gallery_path), front_end, lambda: self._link, self.extract)
        self.context = Context(Background(front_end, Path(folder) if folder else None, training), speakers)

    def host(self, slot: str) -> Host:
        return Host(self.pipeline.filled(slot), self.context)

    def chain(self, slots: Sequence[str]) -> Chain:
        return Chain(map(self.host, slots))

    def probe(self, slots: Sequence[str] = SLOTS[1:], format: Format | None = None) -> dict[str, Stage]:
        """A stage for each slot, fed by the one before it. Raises UsageError, naming any that does not fit."""
        stages, format = {}, format or self.samples
        for slot in slots:
            stages[slot] = self.host(slot).probe(format)
            format = stages[slot].output
        if "decide" in stages and format.kind != "verdicts":
            raise UsageError(f"{self.pipeline.filled('decide')} does not fit: it gives {format.kind}, not verdicts")
        return stages

    @cached_property
    def scorers(self) -> list[Scorer]:
        return [stage for stage in self.probe().values() if isinstance(stage, Scorer)]

    def source(self, location: str) -> Source:
        filled = self.pipeline.filled("capture", self.pipeline.source_use(location))
        source: Source = filled.stage(filled.config, location, self.pipeline.rate)
        return source

    def utterance(self, source: str = "", candidates: Sequence[str] = ()) -> Open:
        """The opening of a stream that gets one verdict."""
        return Open(stream="0", format=self.samples, source=source, whole=True, candidates=tuple(candidates))

    def hear(self, messages: Iterable[AnyMessage], slots: Sequence[str] = TERMINAL) -> dict[int, Speech]:
        """What a server would get of each channel's streams."""
        receivers: dict[str, tuple[int, Receiver]] = {}
        for message in self.chain(slots).run(messages):
            if isinstance(message, Open):
                receivers[message.stream] = message.channel, Receiver(message.format, self.context)
            elif isinstance(message, Block | Packet):
                receivers[message.stream][1].add(message)
            elif isinstance(message, Close) and message.error:
                raise WhovoxError(message.error)
        return {channel: receiver.speech() for channel, receiver in receivers.values()}

    def extract(self, sample: Sample) -> Speech:
        if sample.front_end:
            stored = load_arrays(io.BytesIO(sample.data))
            return Speech(stored["frames"], stored["mask"], self.context.background.wide)
        audio = files.Audio.of_bytes(sample.label, sample.data)
        [speech] = self.hear(audio.streams(self.utterance(sample.label), sample.channel)).values()
        return speech

    @cached_property
    def _link(self) -> str:
        stages = [(filled.use, filled.config) for filled in map(self.pipeline.filled, TERMINAL)]
        return repr((__version__, stages, self.context.background.fingerprint))
