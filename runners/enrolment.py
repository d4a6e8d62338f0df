"""Enrolment: from recordings to a speaker in the gallery."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from whovox.bus.codec import encode
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.gallery import Sample, clean_name
from whovox.models.speech import Speech
from whovox.runners import consistency
from whovox.runners.assembly import Assembly
from whovox.runners.inputs import AudioInput, as_sample, label_of
from whovox.stages.sources.files import Audio, blame

LEAST_SPEECH_S = 2.0
LEAST_SAMPLE_S = 0.2
ADVISED_SPEECH_S = 10.0
GROWTH = 0.05  # of the gallery, between searches for doubles: each search packs all of it afresh


class Enrolment(msgspec.Struct):
    """What came of enrolling some recordings under a name."""

    speaker: str
    samples: int = 0  # recordings accepted this time
    speech_s: float = 0.0  # in those
    total_speech_s: float = 0.0  # in all that the gallery has of this speaker
    warnings: list[str] = msgspec.field(default_factory=list)
    errors: dict[str, str] = {}  # by recording


class Study(NamedTuple):
    """Recordings made ready for a gallery. This is the costly half of enrolling, and it needs no gallery."""

    samples: list[Sample]
    speech: list[Speech]
    models: dict[str, bytes]
    errors: dict[str, str]


def study(
    assembly: Assembly, audio: Sequence[AudioInput], rate: int | None = None, channel: int | None = None
) -> Study:
    heard: dict[bytes, tuple[Sample, Speech]] = {}
    errors = {}
    for each in audio:
        try:
            sample, speech = _listen(assembly, as_sample(each, rate), channel)
            heard[sample.digest] = sample, speech
        except UsageError:
            raise
        except (WhovoxError, OSError) as fault:
            errors[label_of(each)] = blame(label_of(each), fault)
    return modelled(assembly, [heard[digest] for digest in sorted(heard)], errors)  # the gallery's order


def modelled(assembly: Assembly, heard: Sequence[tuple[Sample, Speech]], errors: dict[str, str]) -> Study:
    samples, speech, models = [sample for sample, _ in heard], [speech for _, speech in heard], {}
    if sum(each.seconds for each in speech) >= LEAST_SPEECH_S:
        joined, cache_key = Speech.join(speech), assembly.context.speakers.cache_key
        models = {cache_key(scorer): encode(scorer.build(joined)) for scorer in assembly.scorers}
    return Study(samples, speech, models, errors)


def store(assembly: Assembly, name: str, study: Study) -> Enrolment:
    """Add to a speaker. Once this returns, the samples are on disk."""
    [result] = store_all(assembly, [(name, study)])
    return result


def store_all(assembly: Assembly, studies: Iterable[tuple[str, Study]]) -> Iterator[Enrolment]:
    waiting: list[tuple[Enrolment, Speech | None]] = []
    size = 0
    for name, study in studies:
        result = _added(assembly, name, study)
        waiting.append((result, consistency.excerpt(study.speech) if result.samples else None))
        if len(waiting) > GROWTH * size:
            yield from _with_doubles(assembly, waiting)
            waiting, size = [], min(size + len(waiting), consistency.MOST_SPEAKERS)
    yield from _with_doubles(assembly, waiting)


def _with_doubles(assembly: Assembly, added: Sequence[tuple[Enrolment, Speech | None]]) -> Iterator[Enrolment]:
    for at, (result, speech) in enumerate(added):
        if speech and (double := consistency.double(assembly, speech, {each.speaker for each, _ in added[at:]})):
            result.warnings.append(f"{result.speaker} and {double} may be one person: they sound alike")
        yield result


def _added(assembly: Assembly, name: str, study: Study) -> Enrolment:
    result, gallery = Enrolment(clean_name(name), errors=dict(study.errors)), assembly.context.speakers.gallery
    speech_s = round(sum(sample.speech_s for sample in study.samples), 2)
    if not study.samples:
        return result
    if speech_s < LEAST_SPEECH_S and not gallery.find(name):
        labels = ", ".join(sample.label for sample in study.samples)
        result.errors[labels] = f"{labels}: only {speech_s:.1f} s of speech, and enrolling needs {LEAST_SPEECH_S:g} s"
        return result
    speaker = gallery.add(name, study.samples, study.models)
    result.samples, result.speech_s, result.total_speech_s = len(study.samples), speech_s, speaker.speech_s
    for scorer in assembly.scorers if speaker.samples > len(study.samples) else ():
        assembly.context.speakers.models(scorer, [speaker])  # now, so that no verdict has to wait for it
    if speaker.speech_s < ADVISED_SPEECH_S:
        result.warnings.append(f"{speaker.name} has little speech enrolled: add more, ideally to 30 s")
    if sides := consistency.two_voices(assembly, speaker, list(zip(study.samples, study.speech, strict=True))):
        doubt = "the voice in {} does not sound like that in {}".format(*sides)
        result.warnings.append(f"{speaker.name} may be two people: {doubt}")
    return result


def _listen(assembly: Assembly, sample: Sample, channel: int | None) -> tuple[Sample, Speech]:
    parties, _ = Audio.of_bytes(sample.label, sample.data).parties(channel)
    if len(parties) > 1:
        listed = " and ".join(map(str, parties))
        raise WhovoxError(f"channels {listed} carry different parties: pick one with --channel")
    [loudest] = parties
    try:
        speech = assembly.extract(sample._replace(channel=loudest))
    except WhovoxError as error:
        raise WhovoxError(str(error).removeprefix(f"{sample.label}: ")) from error
    if speech.seconds < LEAST_SAMPLE_S:
        raise WhovoxError("there is no speech in it")
    return sample._replace(channel=loudest, speech_s=speech.seconds), speech
