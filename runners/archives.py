"""Enrolling and identifying in bulk."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from whovox.bus.messages import Verdict
from whovox.runners import enrolment
from whovox.runners.assembly import Assembly
from whovox.runners.batch import Task, Workers
from whovox.runners.enrolment import Enrolment, Study
from whovox.runners.inputs import AudioInput, as_audio, label_of
from whovox.runners.outcomes import Outcomes
from whovox.runners.progress import track_audio
from whovox.runners.roster import Portable
from whovox.stages.registry import SLOTS
from whovox.stages.sources.files import file_duration


def enrol_all(
    assembly: Assembly, recordings: Mapping[str, Sequence[str]], channel: int | None, workers: Workers
) -> Iterator[Enrolment]:
    """Workers study the recordings, and this process alone writes to the gallery."""
    tasks = [Task(paths, channel) for paths in recordings.values()]
    studies = workers.map(partial(_study, Portable(assembly)), tasks, "Enrolling")
    return enrolment.store_all(assembly, zip(recordings, studies, strict=True))


def _study(portable: Portable, files: Sequence[AudioInput], channel: int | None) -> Study:
    return enrolment.study(portable.assembly, files, channel=channel)


def identify_all(
    assembly: Assembly, paths: Sequence[str], candidates: Sequence[str], channel: int | None, workers: Workers
) -> Iterator[list[Verdict]]:
    """Each file's verdicts, one for each party."""
    work = partial(_identify, Portable(assembly, scores=True), candidates)
    return workers.map(work, [Task([path], channel) for path in paths], "Identifying")


def _identify(
    portable: Portable, candidates: Sequence[str], files: Sequence[AudioInput], channel: int | None
) -> list[Verdict]:
    assembly, label = portable.assembly, label_of(files[0])
    samples = as_audio(files[0], None).streams(assembly.utterance(label, candidates), channel)
    return list(Outcomes().of(assembly.chain(SLOTS[1:]).run(track_audio(samples, partial(file_duration, label)))))
