"""Ranks a whole gallery, and notes the circumstances of each comparison for the decider."""

from typing import Annotated, Any

import numpy as np
from msgspec.structs import replace

from whovox.bus.messages import Candidate, Ranking
from whovox.models import setting
from whovox.models.arrays import Arrays, Floats
from whovox.models.encoder import Encoder
from whovox.models.normalise import NEAREST, against
from whovox.models.speech import Speech
from whovox.stages.base import option
from whovox.stages.scoring import NARROW, NOISINESS, REVERBERANCE, SIGNATURE, Group, Scorer, best_first


class Ranker(Scorer):
    """Ranks the whole gallery."""

    class Config(Scorer.Config, frozen=True):
        shortlist: Annotated[int, option("speakers passed on; 0 for all", ge=0)] = 4

    config: Config

    def search(self, speech: Speech, models: Any, top: int) -> list[tuple[int, float]]:
        """The positions and scores of the `top` best models, best first."""
        scores = self.checked_scores(speech, models)
        return [(int(at), float(scores[at])) for at in np.argsort(-scores, kind="stable")[:top]]

    def normalised(self, speech: Speech, scores: Floats, models: list[Arrays]) -> Floats:
        """Only the best of the cohort count, and a search may find those without scoring the rest."""
        return against(scores, np.array([score for _, score in self.search(speech, self.cohort_models(), NEAREST)]))

    def prepare_background(self) -> None:
        super().prepare_background()
        if encoder := self.context.background.encoder:
            self._setting_tables(encoder)

    def prepare(self) -> None:
        self.prepare_background()
        if gallery := self.context.speakers.packed(self, _Gallery)[1]:
            # A first search loads and compiles all that later ones need.
            frames = np.random.default_rng(0).standard_normal((100, self.format.columns), np.float32)
            speech = Speech(frames, np.ones(len(frames), bool), self.context.background.wide)
            for group, packed in gallery.groups(self, narrowband=False):
                group.scorer.search(group.scorer.heard(speech), packed, 1)
            self._voice(speech)

    def rank(self, speech: Speech, turn: Ranking) -> Ranking:
        """Fill in a turn's shortlist, followed by any of the stream's candidates who did not make it."""
        speakers, gallery = self.context.speakers.packed(self, _Gallery)
        turn = replace(turn, speech_s=speech.seconds, narrowband=speech.narrowband, gallery_size=len(speakers))
        turn = replace(turn, scorers=(self.scale,), needs_calibration=self.needs_calibration)
        if not speakers or not speech.seconds:
            return turn
        top, found = self.config.shortlist or len(speakers), []
        for group, packed in gallery.groups(self, speech.narrowband):
            best = group.scorer.search(group.scorer.heard(speech), packed, min(top, len(group.models)))
            found += group.matches(speech, best)
        chosen = [(match.position, match, rank) for rank, match in enumerate(best_first(found)[:top])]
        if asked := set(self.opening.candidates) - {speakers[at].name for at, _, _ in chosen}:
            rest = [at for at, speaker in enumerate(speakers) if speaker.name in asked]
            theirs = self.matches(speech, [gallery.models[at] for at in rest])
            chosen += [(rest[match.position], match, len(speakers)) for match in theirs]
        views = {match.narrowband: self.twin if match.narrowband else self for _, match, _ in chosen}
        signatures = {narrowband: view._signature(view.heard(speech)) for narrowband, view in views.items()}
        candidates = [
            Candidate(
                speakers[at].name,
                match.score,
                rank,
                speakers[at].speech_s,
                {"identify": match.score},
                match.narrowband,
                (speech.reverberance, float(gallery.models[at][REVERBERANCE])),
                (speech.noisiness, float(gallery.models[at][NOISINESS])),
                _likeness(signatures[match.narrowband], gallery.models[at], match.narrowband),
            )
            for at, match, rank in chosen
        ]
        return replace(turn, candidates=candidates, voice=self._voice(speech), data=speech.frames, speech=speech.mask)

    def _half(self, speech: Speech) -> Arrays:
        model, signature = self.enroll(speech), self._signature(speech)
        return model if signature is None else {**model, SIGNATURE: signature.astype(np.float16)}

    def _signature(self, speech: Speech) -> Floats | None:
        encoder = self.context.background.encoder
        return setting.signature(speech, encoder, self._setting_tables(encoder)) if encoder else None

    def _setting_tables(self, encoder: Encoder) -> Arrays:
        key = "setting" + "-narrow" * self.limited
        return self.context.background.derived(key, lambda: setting.fit(self.cohort, encoder))

    def _voice(self, speech: Speech) -> float | None:
        if (encoder := self.context.background.encoder) is None:
            return None
        return float((speech.narrowed if speech.narrowband else speech).steps(encoder).voice.mean())


def _likeness(signature: Floats | None, model: Arrays, narrowband: bool) -> float | None:
    return None if signature is None else float(signature @ model[NARROW * narrowband + SIGNATURE])


class _Gallery:
    """Everyone's models, packed for wideband and for narrowband tests as each kind first turns up."""

    def __init__(self, models: list[Arrays]) -> None:
        self.models = models
        self._groups: dict[bool, list[tuple[Group, Any]]] = {}

    def groups(self, ranker: Ranker, narrowband: bool) -> list[tuple[Group, Any]]:
        if narrowband not in self._groups:
            groups = ranker.split(self.models, narrowband)
            self._groups[narrowband] = [(group, group.scorer.pack(group.models)) for group in groups]
        return self._groups[narrowband]
