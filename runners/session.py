"""What `import whovox` offers, and what the command line is built on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from whovox.bus.messages import AnyMessage, Block, Close, Open, Verdict
from whovox.models.arrays import Floats
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.gallery import Gallery, Speaker, clean_name
from whovox.runners import enrolment
from whovox.runners.assembly import Assembly
from whovox.runners.enrolment import Enrolment
from whovox.runners.inputs import AudioInput, as_audio, as_samples, label_of
from whovox.runners.outcomes import Outcomes
from whovox.runners.pipeline import Pipeline, Settings
from whovox.runners.process import one_thread
from whovox.stages.registry import SLOTS
from whovox.stages.sources.base import Feed


class Whovox:
    """A gallery and a pipeline, run in this process. Audio is a path, or an array given with its `rate`.

    Use each instance from one thread at a time.
    """

    def __init__(
        self, gallery: str | Path | None = None, pipeline: str | Path | Pipeline = "default", settings: Settings = ()
    ) -> None:
        loaded = pipeline.changed(settings) if isinstance(pipeline, Pipeline) else Pipeline.load(pipeline, settings)
        self.assembly = Assembly(loaded, gallery)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.assembly.context.speakers.close()

    @property
    def gallery(self) -> Gallery:
        return self.assembly.context.speakers.gallery

    def speakers(self) -> list[Speaker]:
        return self.gallery.speakers()

    def rename(self, old: str, new: str) -> None:
        self.gallery.rename(old, new)

    def remove(self, *names: str) -> None:
        self.gallery.remove(*names)

    def enroll(self, name: str, *audio: AudioInput, rate: int | None = None, channel: int | None = None) -> Enrolment:
        """Add recordings to a speaker, new or not. If any cannot be used, none is added."""
        with one_thread():
            study = enrolment.study(self.assembly, audio, rate, channel)
            if study.errors:
                raise WhovoxError("; ".join(study.errors.values()))
            result = enrolment.store(self.assembly, name, study)
        if not result.samples:
            raise WhovoxError("; ".join(result.errors.values()) or "there is no audio to enrol")
        return result

    def identify(
        self, audio: AudioInput, rate: int | None = None, candidates: Sequence[str] = (), channel: int | None = None
    ) -> Verdict:
        """Who speaks in a recording of one person."""
        verdicts = _raising(self.identify_channels(audio, rate, candidates, channel))
        if len(verdicts) > 1:
            raise WhovoxError(f"{label_of(audio)}: its channels carry different parties: use identify_channels")
        return verdicts[0]

    def identify_channels(
        self,
        audio: AudioInput,
        rate: int | None = None,
        candidates: Sequence[str] = (),
        channel: int | None = None,
    ) -> list[Verdict]:
        """A verdict for each party. A bad recording gets an `error` verdict."""
        opening = self.assembly.utterance(label_of(audio), self.enrolled(candidates))
        return list(self._verdicts(as_audio(audio, rate).streams(opening, channel)))

    def verify(self, name: str, audio: AudioInput, rate: int | None = None, channel: int | None = None) -> Verdict:
        """`identified` if the recording is of this speaker."""
        return self.identify(audio, rate, [name], channel)

    def run(self, audio: AudioInput, rate: int | None = None, candidates: Sequence[str] = ()) -> Iterator[Verdict]:
        """Who spoke when: a final verdict for each turn."""
        names = self.enrolled(candidates)
        opening = Open(stream="0", format=self.assembly.samples, source=label_of(audio), candidates=names)
        for verdict in self._verdicts(as_audio(audio, rate).streams(opening)):
            yield from _raising([verdict])

    def stream(self, chunks: Iterable[np.ndarray], rate: int, candidates: Sequence[str] = ()) -> Iterator[Verdict]:
        """Interim and final verdicts on mono audio, each as soon as the chunks so far allow."""
        listener = self.listener(rate, candidates)
        for chunk in chunks:
            yield from listener.feed(chunk)
        yield from listener.close()

    def listener(self, rate: int, candidates: Sequence[str] = ()) -> "Listener":
        """The form of `stream` for callers who push samples."""
        opening = Open(
            stream="0", format=self.assembly.samples, source="stream", live=True, candidates=self.enrolled(candidates)
        )
        with one_thread():
            for stage in self.assembly.probe().values():
                stage.prepare()
        return Listener(self.assembly, opening, rate)

    def features(self, audio: AudioInput, rate: int | None = None, channel: int | None = None) -> Floats:
        """The mfcc slot's output, a row for each frame."""
        frames: dict[str, list[Floats]] = {}
        messages = as_audio(audio, rate).streams(self.assembly.utterance(label_of(audio)), channel)
        for message in self.assembly.chain(["mfcc"]).run(messages):
            if isinstance(message, Open):
                frames[message.stream] = [np.empty((0, message.format.columns), np.float32)]
            elif isinstance(message, Block):
                frames[message.stream].append(message.data)
            elif isinstance(message, Close) and message.error:
                raise WhovoxError(message.error)
            if len(frames) > 1:
                raise WhovoxError(f"{label_of(audio)}: its channels carry different parties: pick a channel")
        [blocks] = frames.values()
        return np.concatenate(blocks)

    def enrolled(self, names: Sequence[str]) -> tuple[str, ...]:
        """The names as the gallery spells them; one that it does not have is an error."""
        listed = [names] if isinstance(names, str) else names
        return tuple(self.gallery.speaker(clean_name(name)).name for name in listed)

    @cached_property
    def _slots(self) -> tuple[str, ...]:
        return tuple(self.assembly.probe(SLOTS[1:]))

    def _verdicts(self, messages: Iterable[AnyMessage]) -> Iterator[Verdict]:
        return Outcomes().of(self.assembly.chain(self._slots).run(messages))


class Listener:
    """One live stream: feed it samples, and it returns the verdicts that they bring."""

    def __init__(self, assembly: Assembly, opening: Open, rate: int) -> None:
        self._feed = Feed(opening.stream, rate, opening.format.rate)
        self._chain, self._outcomes = assembly.chain(SLOTS[1:]), Outcomes()
        self._closed = False
        self._verdicts([opening])

    def feed(self, samples: np.ndarray) -> list[Verdict]:
        mono, *others = as_samples(samples).T
        if others or self._closed:
            raise UsageError("this listener is closed" if self._closed else "a listener takes one channel")
        return self._verdicts([self._feed.block(mono)])

    def close(self) -> list[Verdict]:
        """End the stream, and with it any open segment."""
        closed, self._closed = self._closed, True
        return [] if closed else self._verdicts([*self._feed.finish(), Close(stream=self._feed.stream)])

    def _verdicts(self, messages: Iterable[AnyMessage]) -> list[Verdict]:
        return _raising(list(self._outcomes.of(self._chain.run(messages))))


def _raising(verdicts: list[Verdict]) -> list[Verdict]:
    for verdict in verdicts:
        if verdict.error:
            raise WhovoxError(verdict.error)
    return verdicts
