"""The gallery as scorers see it: a model for each speaker, built when it is missing and current as people enrol."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from whovox.bus.codec import decode, encode
from whovox.models.arrays import Arrays
from whovox.models.background import digest
from whovox.models.errors import WhovoxError
from whovox.models.gallery import SPEAKERS_PER_WRITE, Gallery, Sample, Speaker
from whovox.models.speech import Speech

log = logging.getLogger(__name__)


class Modeller(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def config(self) -> object: ...
    def build(self, speech: Speech) -> Arrays: ...


class Speakers:
    def __init__(
        self,
        open_gallery: Callable[[], Gallery],
        front_end: str,
        link: Callable[[], str],
        extract: Callable[[Sample], Speech],
    ) -> None:
        """`extract` takes a sample through the front end and quantizer, and `link` names all that it depends on."""
        self._open_gallery, self._front_end, self._link, self._extract = open_gallery, front_end, link, extract
        self._revision: tuple[int, int] | None = None
        self._enrolled: dict[str, Speaker] = {}
        self._models: dict[tuple[int, str], Arrays] = {}
        self._packed: dict[object, Any] = {}

    @cached_property
    def gallery(self) -> Gallery:
        return self._open_gallery()

    def close(self) -> None:
        if gallery := vars(self).pop("gallery", None):
            gallery.close()
        self._revision = None

    def cache_key(self, scorer: Modeller) -> str:
        return f"{scorer.key}-{digest(self._link())}"

    def enrolled(self) -> dict[str, Speaker]:
        """Everyone in the gallery now, by name and in order of name."""
        if (revision := self.gallery.revision) != self._revision:
            self._revision = revision
            enrolled = {speaker.name: speaker for speaker in self.gallery.speakers()}
            if enrolled != self._enrolled:
                stamps = {speaker.stamp for speaker in enrolled.values()}
                self._models = {key: model for key, model in self._models.items() if key[0] in stamps}
                self._enrolled, self._packed = enrolled, {}
        return self._enrolled

    def packed(self, scorer: Modeller, pack: Callable[[list[Arrays]], Any]) -> tuple[list[Speaker], Any]:
        """Everyone who can be scored, and what `pack` makes of their models; kept until the gallery changes."""
        enrolled = list(self.enrolled().values())
        if (key := (scorer.key, repr(scorer.config))) not in self._packed:  # what is packed may hold on to its scorer
            models = self.models(scorer, enrolled)
            speakers = [speaker for speaker in enrolled if speaker.name in models]
            self._packed[key] = speakers, pack(list(models.values())) if models else None
        packed: tuple[list[Speaker], Any] = self._packed[key]
        return packed

    def models(self, scorer: Modeller, speakers: Sequence[Speaker]) -> dict[str, Arrays]:
        """By name, in the order given, without those who have no sample that this pipeline can use."""
        if unloaded := [speaker for speaker in speakers if (speaker.stamp, scorer.key) not in self._models]:
            self._load(scorer, unloaded)
        return {speaker.name: model for speaker in speakers if (model := self._models[speaker.stamp, scorer.key])}

    def speech(self, speaker: Speaker) -> list[Speech]:
        """What this pipeline hears in each of a speaker's samples."""
        samples = (each for each in self.gallery.samples(speaker) if each.front_end in (None, self._front_end))
        return [speech for speech in map(self._extract, samples) if speech.seconds]

    def _load(self, scorer: Modeller, speakers: Sequence[Speaker]) -> None:
        key, missing = self.cache_key(scorer), []
        for speaker in speakers:
            if cached := self.gallery.model(speaker, key):
                self._models[speaker.stamp, scorer.key] = decode(cached, dict[str, np.ndarray])
            else:
                missing.append(speaker)
        if len(missing) > 10:
            log.info("Building this pipeline's models of %d speakers; the gallery will keep them", len(missing))
        for at in range(0, len(missing), SPEAKERS_PER_WRITE):
            built = [(speaker, self._build(scorer, speaker)) for speaker in missing[at : at + SPEAKERS_PER_WRITE]]
            self._models.update({(speaker.stamp, scorer.key): model for speaker, model in built})
            try:
                self.gallery.cache_models((speaker, key, encode(model)) for speaker, model in built if model)
            except WhovoxError as error:  # a read-only gallery is still good for identifying
                log.warning("Speaker models were not cached: %s", error)

    def _build(self, scorer: Modeller, speaker: Speaker) -> Arrays:
        if recordings := self.speech(speaker):
            return scorer.build(Speech.join(recordings))
        if others := {sample.front_end for sample in self.gallery.samples(speaker)} - {None, self._front_end}:
            cause = f"is known only by features of the front end {min(map(str, others))}, not {self._front_end}"
        else:
            cause = "has no sample in which this pipeline finds speech"
        log.warning("%r %s, and is left out: enrol them again from audio", speaker.name, cause)
        return {}
