"""Clips out of their files, each file decoded once, and enrolments made of them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from whovox.bus.messages import AnyMessage
from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.models.gallery import Speaker
from whovox.models.speech import Speech
from whovox.runners.assembly import Assembly
from whovox.runners.enrolment import LEAST_SAMPLE_S, LEAST_SPEECH_S
from whovox.runners.evaluation.protocol import Clip
from whovox.runners.inputs import AudioInput, as_audio
from whovox.runners.roster import Member, Portable
from whovox.stages.sources.files import Audio


def by_file(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    files: dict[str, list[Clip]] = {}
    for clip in dict.fromkeys(clips):
        files.setdefault(clip.path, []).append(clip)
    return files


def streams(assembly: Assembly, file: AudioInput, clips: Sequence[Clip]) -> Iterator[tuple[Clip, Iterator[AnyMessage]]]:
    """Each clip as `identify` would get it were it a file of its own."""
    for clip, audio in _cut(as_audio(file, None), clips):
        if clip.channel is None and len(audio.parties()[0]) > 1:
            raise WhovoxError(f"{clip}: its channels carry different parties: pick one, with --channel or a column")
        yield clip, audio.streams(assembly.utterance(str(clip)), clip.channel)


def _cut(audio: Audio, clips: Sequence[Clip]) -> Iterator[tuple[Clip, Audio]]:
    """Holds only the samples of clips that have begun and not ended."""
    yield from ((clip, audio) for clip in clips if not clip.start and clip.end is None)
    waiting = sorted((clip for clip in clips if clip.start or clip.end is not None), key=lambda clip: -clip.start)
    begun: dict[Clip, list[Floats]] = {}
    position, layout = 0, None
    for rate, samples in audio.read() if waiting else ():
        if (layout := layout or (rate, samples.shape[1])) != (rate, samples.shape[1]):
            raise WhovoxError(f"{clips[0].path} changes its rate or channels on the way, so it cannot be cut")
        while waiting and waiting[-1].start * rate < position + len(samples):
            begun[waiting.pop()] = []
        for clip, pieces in list(begun.items()):
            stop = None if clip.end is None else round(clip.end * rate) - position
            pieces.append(samples[max(0, round(clip.start * rate) - position) : stop])
            if stop is not None and stop <= len(samples):
                yield clip, Audio.of_array(np.concatenate(begun.pop(clip)), rate)
        position += len(samples)
        if not waiting and not begun:
            break
    yield from ((clip, Audio.of_array(np.concatenate(pieces), rate)) for clip, pieces in begun.items())


def enrol(portable: Portable, files: Sequence[AudioInput], enrolment: tuple[str, Sequence[Clip]]) -> Member | None:
    """None where `whovox enroll` would refuse, for too little speech."""
    assembly, (name, clips) = portable.assembly, enrolment
    heard = [
        speech
        for file, theirs in zip(files, by_file(clips).values(), strict=True)
        for _, messages in streams(assembly, file, theirs)
        for speech in assembly.hear(messages).values()
        if speech.seconds >= LEAST_SAMPLE_S
    ]
    if sum(each.seconds for each in heard) < LEAST_SPEECH_S:
        return None
    speech = Speech.join(heard)
    models = {scorer.key: scorer.build(speech) for scorer in assembly.scorers}
    return Member(Speaker(name, len(heard), speech.seconds, id=0, stamp=0), models)
