"""Runs a protocol through a pipeline."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from whovox.runners.assembly import Assembly
from whovox.runners.batch import ALL_CORES, Task, Workers
from whovox.runners.evaluation import hearing, survey, trying
from whovox.runners.evaluation.protocol import Clip, Protocol, Trial
from whovox.runners.evaluation.results import Result
from whovox.runners.pipeline import Pipeline, Settings
from whovox.runners.roster import Portable, Roster
from whovox.stages.ranking import Ranker

SPOT_TESTS, SPOT_TRIALS = 4, 4

log = logging.getLogger(__name__)


def evaluate(
    protocol: Protocol,
    pipeline: str | Path | Pipeline = "default",
    settings: Settings = (),
    workers: Workers = ALL_CORES,
) -> Result:
    """Enrol in memory, so that no gallery is touched, and answer every trial."""
    pipeline = pipeline.changed(settings) if isinstance(pipeline, Pipeline) else Pipeline.load(pipeline, settings)
    assembly = Assembly(pipeline)
    assembly.probe()
    survey.check(protocol, workers)

    began = time.perf_counter()
    for scorer in assembly.scorers:
        scorer.prepare_background()
    tasks = [Task([*hearing.by_file(clips)], (name, clips)) for name, clips in protocol.enrolments.items()]
    members = workers.map(partial(hearing.enrol, Portable(assembly)), tasks, f"{pipeline.name}: enrolling")
    roster = assembly.context.speakers = Roster([member for member in members if member])
    if refused := [name for name in protocol.enrolments if name not in roster.members]:
        log.warning("warning: too little speech to enrol, so they count as missed: %s", ", ".join(refused[:10]))

    enrolled = time.perf_counter()
    tests: dict[Clip, list[Trial]] = {}
    for trial in protocol.trials:
        tests.setdefault(trial.clip, []).append(trial)
    portable = Portable(assembly, scores=True)
    once = _can_score_once(portable, tests)
    roster.show(roster.members)
    tasks = [Task([path], {clip: tests[clip] for clip in clips}) for path, clips in hearing.by_file(tests).items()]
    found = workers.map(partial(trying.answer, portable, once), tasks, f"{pipeline.name}: testing")
    by_clip = {clip: iter(answers) for file in found for clip, answers in file.items()}
    answers = [next(by_clip[trial.clip]) for trial in protocol.trials]
    return Result(pipeline, protocol, answers, refused, once, enrolled - began, time.perf_counter() - enrolled)


def _can_score_once(portable: Portable, tests: Mapping[Clip, Sequence[Trial]]) -> bool:
    """Tries some trials both ways, since a stage may let a speaker's score depend on who else is enrolled."""
    if not issubclass(portable.assembly.pipeline.filled("identify").stage, Ranker):
        return False
    repeated = [clip for clip, trials in tests.items() if len(trials) > 1]
    for clip in repeated[:: len(repeated) // SPOT_TESTS + 1]:
        spot = {clip: tests[clip][:: len(tests[clip]) // SPOT_TRIALS + 1]}
        together, alone = (trying.answer(portable, once, [clip.path], spot)[clip] for once in (True, False))
        if not all(one.agrees(other) for one, other in zip(together, alone, strict=True)):
            log.info("This pipeline's scores depend on who else is enrolled, so each trial is scored afresh")
            return False
    return True
